"""The neural network, used for both inference and training."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

CUTOFF_A = 3.4
LAYER_COUNT = 3
FEATURE_COUNT = 64
CHANNEL_COUNT = 24
RADIAL_FUNCTION_COUNT = 10
RADIAL_START_A = 0.6  # the basis covers only distances that occur
CORE_STRENGTH_EV = 75.0
CORE_RADIUS_RATIO = 0.8

Weights = dict[str, Any]


class AtomBatch(NamedTuple):
    """Atoms of several structures, padded to a fixed shape."""

    species: Any  # (atoms,), indices into the model's elements
    levels: Any  # (atoms,), index of the output head (level of theory)
    radii_a: Any  # (atoms,), covalent
    indices: Any  # (atoms, capacity), neighbor rows in this batch
    vectors_a: Any  # (atoms, capacity, 3)
    multiplicities: Any  # (atoms,), size of the atom's symmetry orbit
    rotations: Any  # (3, 3, atoms, capacity), from each neighbor's orbit representative to it

    @classmethod
    def create_empty(cls, atom_count: int, capacity: int) -> AtomBatch:
        """Return a batch of isolated atoms, which contribute no energy."""
        vectors_a = np.zeros((atom_count, capacity, 3), np.float32)
        vectors_a[..., 0] = CUTOFF_A
        rotations = np.zeros((3, 3, atom_count, capacity), np.float32)
        rotations[0, 0] = rotations[1, 1] = rotations[2, 2] = 1
        return cls(
            species=np.zeros(atom_count, np.int32),
            levels=np.zeros(atom_count, np.int32),
            radii_a=np.zeros(atom_count, np.float32),
            indices=np.zeros((atom_count, capacity), np.int32),
            vectors_a=vectors_a,
            multiplicities=np.ones(atom_count, np.float32),
            rotations=rotations,
        )


class Prediction(NamedTuple):
    """Per-atom outputs times multiplicity. Energies are relative to the isolated atom."""

    energies_ev: Any
    forces_ev_per_a: Any
    virials_ev: Any  # (atoms, 3, 3); their sum is minus stress times volume
    features: Any


def initialize_weights(rng: np.random.Generator, element_count: int, level_count: int) -> Weights:
    def sample_matrix(row_count: int, column_count: int, gain: float = 1.0) -> np.ndarray:
        return rng.normal(0, gain / np.sqrt(row_count), (row_count, column_count))

    weights = {
        "element": rng.normal(0, 1, (element_count, FEATURE_COUNT)),
        "readout": rng.normal(0, 0.02, FEATURE_COUNT),
        "level_readout": np.zeros((level_count, FEATURE_COUNT)),
        "binding": np.zeros((level_count, element_count)),
    }
    for layer in range(LAYER_COUNT):
        for degree in range(3):
            weights[f"layer{layer}.radial{degree}"] = sample_matrix(
                RADIAL_FUNCTION_COUNT, CHANNEL_COUNT, 0.7
            )
            weights[f"layer{layer}.mix{degree}"] = sample_matrix(CHANNEL_COUNT, 2 * CHANNEL_COUNT)
        weights[f"layer{layer}.send"] = sample_matrix(FEATURE_COUNT, CHANNEL_COUNT)
        weights[f"layer{layer}.hidden"] = sample_matrix(
            FEATURE_COUNT + 4 * CHANNEL_COUNT, 2 * FEATURE_COUNT
        )
        weights[f"layer{layer}.update"] = sample_matrix(2 * FEATURE_COUNT, FEATURE_COUNT, 0.5)
        if layer < LAYER_COUNT - 1:
            weights[f"layer{layer}.vector"] = sample_matrix(CHANNEL_COUNT, CHANNEL_COUNT, 0.5)
            weights[f"layer{layer}.gate"] = sample_matrix(FEATURE_COUNT, CHANNEL_COUNT, 0.3)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def predict_batch(weights: Weights, batch: AtomBatch) -> Prediction:
    def compute_total_energy(vectors_a: Array) -> tuple[Array, tuple[Array, Array]]:
        energies, features = _compute_atom_energies(weights, batch._replace(vectors_a=vectors_a))
        energies *= batch.multiplicities
        return energies.sum(), (energies, features)

    with jax.default_matmul_precision("float32"):  # the GPU default is too imprecise
        gradients, (energies, features) = jax.grad(compute_total_energy, has_aux=True)(
            batch.vectors_a
        )
        virials = -jnp.einsum("nki,nkj->nij", batch.vectors_a, gradients)
    neighbor_gradients = jnp.stack(
        _rotate_to_neighbor_frames(batch, *(gradients[..., axis] for axis in range(3))), -1
    )
    forces = gradients.sum(1).at[batch.indices].add(-neighbor_gradients, mode="promise_in_bounds")
    return Prediction(energies, forces, virials, features)


def _rotate_to_neighbor_frames(batch: AtomBatch, x: Array, y: Array, z: Array) -> list[Array]:
    rotations = batch.rotations
    return [
        x * rotations[0, axis] + y * rotations[1, axis] + z * rotations[2, axis]
        for axis in range(3)
    ]


def _compute_atom_energies(weights: Weights, batch: AtomBatch) -> tuple[Array, Array]:
    def gather_neighbors(per_atom: Array) -> Array:
        return per_atom.at[batch.indices].get(mode="promise_in_bounds")

    x, y, z = (batch.vectors_a[..., axis] for axis in range(3))
    distances = jnp.sqrt(x * x + y * y + z * z)
    direction = x / distances, y / distances, z / distances
    rotated_direction = _rotate_to_neighbor_frames(batch, *direction)
    envelope = jnp.maximum(1 - (distances / CUTOFF_A) ** 3, 0) ** 3
    basis = _compute_radial_basis(distances, envelope)
    harmonics = jnp.stack(direction, -1), _compute_quadrupoles(*direction)

    scalars = weights["element"][batch.species]
    vectors = None
    for layer in range(LAYER_COUNT):
        prefix = f"layer{layer}."
        layer_weights = {
            name.removeprefix(prefix): w for name, w in weights.items() if prefix in name
        }
        messages = gather_neighbors(scalars @ layer_weights["send"])
        if vectors is not None:
            for axis in range(3):
                messages += gather_neighbors(vectors[:, axis]) * rotated_direction[axis][..., None]
        weighted = [messages * (basis @ layer_weights[f"radial{degree}"]) for degree in range(3)]
        moments = [weighted[0].sum(1, keepdims=True)]
        moments += [jnp.einsum("nkm,nkc->nmc", harmonics[i], weighted[i + 1]) for i in range(2)]

        invariants = [moments[0][:, 0]]
        for degree, moment in enumerate(moments):
            mixed = moment @ layer_weights[f"mix{degree}"]
            invariants.append((mixed[..., :CHANNEL_COUNT] * mixed[..., CHANNEL_COUNT:]).sum(1))
        inputs = jnp.concatenate(
            [scalars, _normalize_features(jnp.concatenate(invariants, -1))], -1
        )
        scalars += jax.nn.silu(inputs @ layer_weights["hidden"]) @ layer_weights["update"]
        if layer < LAYER_COUNT - 1:
            gate = 2 * jax.nn.sigmoid(scalars @ layer_weights["gate"])
            update = (moments[1] @ layer_weights["vector"]) * gate[:, None]
            vectors = update if vectors is None else vectors + update

    readout = weights["readout"] + weights["level_readout"][batch.levels]
    learned = (scalars * readout).sum(-1) + weights["binding"][batch.levels, batch.species]
    switching = jnp.tanh(8 * envelope.sum(1))  # goes smoothly to zero for an isolated atom
    core_a = CORE_RADIUS_RATIO * (batch.radii_a[:, None] + gather_neighbors(batch.radii_a))
    repulsion = CORE_STRENGTH_EV * (jnp.maximum(core_a / distances - 1, 0) ** 3).sum(1)
    return switching * learned + repulsion, scalars


def _compute_radial_basis(distances: Array, envelope: Array) -> Array:
    cosine = jnp.cos(jnp.pi * (distances - RADIAL_START_A) / (CUTOFF_A - RADIAL_START_A))
    chebyshev = [envelope, envelope * cosine]
    while len(chebyshev) < RADIAL_FUNCTION_COUNT:
        chebyshev.append(2 * cosine * chebyshev[-1] - chebyshev[-2])
    return jnp.stack(chebyshev, -1)


def _compute_quadrupoles(x: Array, y: Array, z: Array) -> Array:
    root3 = 3**0.5
    return jnp.stack(
        [
            root3 * x * y,
            root3 * y * z,
            root3 * x * z,
            root3 / 2 * (x * x - y * y),
            1.5 * z * z - 0.5,
        ],
        -1,
    )


def _normalize_features(values: Array) -> Array:
    return values * jax.lax.rsqrt(1 + 0.25 * (values * values).mean(-1, keepdims=True))
