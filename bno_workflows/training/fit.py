"""Fit the network to several levels of theory, with one output head per level."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bno_workflows.errors import BnoError
from bno_workflows.potential.compilation_cache import use_compilation_cache
from bno_workflows.potential.extrapolation import MAX_REFERENCE_ATOM_COUNT, ReferenceFeatures
from bno_workflows.potential.model import Potential
from bno_workflows.potential.network import AtomBatch, Weights, initialize_weights, predict_batch
from bno_workflows.structure.neighbor_list import get_padded_size
from bno_workflows.training.batching import Example, Targets, build_training_batches
from bno_workflows.training.dataset import LabelSet

ATOMS_PER_STEP = 128
LOSS_WEIGHTS = np.array([3.0, 1.0, 1.5], np.float32)  # energy, force, virial
LEVEL_REGULARIZATION = 2.0  # per eV², on the per-atom correction of each level
STEPS_PER_REPORT = 1000


@use_compilation_cache()
def fit_potential(
    label_sets: Sequence[LabelSet],
    *,
    step_count: int,
    learning_rate: float,
    first_level_fraction: float,
    seed: int = 0,
    initial_potential: Potential | None = None,
    on_progress: Callable[[int, np.ndarray], None] = lambda step, errors: None,
) -> Potential:
    """Train on all `label_sets` and return a potential that predicts the first.

    `on_progress` receives the step number and the recent mean energy, force and virial errors.
    """
    rng = np.random.default_rng(seed)
    frames = [frame for labels in label_sets for frame in labels.frames]
    numbers = np.unique(np.concatenate([frame.numbers for frame in frames]))
    levels = tuple(labels.level for labels in label_sets)
    if not set(numbers.tolist()) <= set(label_sets[0].atom_energies_ev):
        raise BnoError(f"Level {levels[0]} needs an isolated-atom energy for every element.")
    if len(label_sets[0].frames) < 2:
        raise BnoError(
            f"Level {levels[0]} needs at least 2 structures, got {len(label_sets[0].frames)}."
        )
    weights = initialize_weights(rng, len(numbers), len(levels))
    weights["binding"][:] = [_fit_element_binding_ev(labels, numbers) for labels in label_sets]
    if initial_potential:
        weights = _transfer_weights(initial_potential, weights, numbers, levels)

    batch_size = get_padded_size(max(len(frame.numbers) for frame in frames), ATOMS_PER_STEP)
    batches = build_training_batches(
        _sample_examples(label_sets, first_level_fraction, rng), numbers, batch_size
    )
    optimizer = _create_optimizer(step_count, learning_rate)

    @jax.jit
    def run_step(
        weights: Weights, state: Any, batch: AtomBatch, targets: Targets
    ) -> tuple[Any, Any, Any]:
        gradients, errors = jax.grad(_compute_loss, has_aux=True)(weights, batch, targets)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, errors

    state = optimizer.init(weights)
    recent_errors = []
    for step_number, (batch, targets) in enumerate(islice(batches, step_count), 1):
        weights, state, errors = run_step(weights, state, batch, targets)
        recent_errors.append(np.asarray(errors))
        if step_number % STEPS_PER_REPORT == 0 or step_number == step_count:
            on_progress(step_number, np.mean(recent_errors, 0))
            recent_errors.clear()

    atom_energies_ev = np.array([label_sets[0].atom_energies_ev[z] for z in numbers.tolist()])
    potential = Potential(jax.device_get(weights), numbers, levels, atom_energies_ev, None)
    return _add_reference_features(potential, label_sets[0], rng)


def _transfer_weights(
    source: Potential, weights: Weights, numbers: np.ndarray, levels: Sequence[str]
) -> Weights:
    """Copy trained weights. New elements keep `weights`; new levels copy the first level."""
    rows = [source.levels.index(level) if level in source.levels else 0 for level in levels]
    _, new_indices, old_indices = np.intersect1d(numbers, source.numbers, return_indices=True)
    element, binding = weights["element"], weights["binding"]
    element[new_indices] = source.weights["element"][old_indices]
    binding[:, new_indices] = source.weights["binding"][rows][:, old_indices]
    level_readout = source.weights["level_readout"][rows]
    copied = {"element": element, "binding": binding, "level_readout": level_readout}
    return source.weights | copied


def _fit_element_binding_ev(labels: LabelSet, numbers: np.ndarray) -> np.ndarray:
    fractions = [(frame.numbers[:, None] == numbers).mean(0) for frame in labels.frames]
    energies = [
        labels.compute_binding_energy_ev(frame) / len(frame.numbers) for frame in labels.frames
    ]
    return np.linalg.lstsq(np.array(fractions), np.array(energies))[0]


def _sample_examples(
    label_sets: Sequence[LabelSet], first_level_fraction: float, rng: np.random.Generator
) -> Iterator[Example]:
    examples = [
        Example(frame, level, labels.compute_binding_energy_ev(frame))
        for level, labels in enumerate(label_sets)
        for frame in labels.frames
    ]
    auxiliary_count = len(examples) - len(label_sets[0].frames)
    fractions = [
        (1 - first_level_fraction) * len(s.frames) / auxiliary_count for s in label_sets[1:]
    ]
    probabilities = np.concatenate(
        [
            fraction * labels.compute_sampling_probabilities()
            for fraction, labels in zip([first_level_fraction, *fractions], label_sets, strict=True)
        ]
    )
    while True:
        for index in rng.choice(len(examples), 10_000, p=probabilities / probabilities.sum()):
            yield examples[index]


def _create_optimizer(step_count: int, learning_rate: float) -> Any:
    warmup_step_count = max(1, step_count // 50)
    schedule = optax.join_schedules(
        [
            optax.linear_schedule(0, learning_rate, warmup_step_count),
            optax.linear_schedule(learning_rate, 0, max(1, step_count - warmup_step_count)),
        ],
        [warmup_step_count],
    )
    partitioned = optax.partition(
        {
            "matrix": optax.contrib.muon(schedule, weight_decay=0.01),
            "other": optax.adam(lambda step: 0.25 * schedule(step)),
        },
        lambda weights: {n: "matrix" if n.startswith("layer") else "other" for n in weights},
    )
    return optax.chain(optax.clip_by_global_norm(10.0), partitioned)


def _compute_loss(
    weights: Weights, batch: AtomBatch, targets: Targets
) -> tuple[jax.Array, jax.Array]:
    predicted = predict_batch(weights, batch)
    is_atom = targets.atom_weights > 0

    def average_over_frame(per_atom: jax.Array) -> jax.Array:
        flat = per_atom.reshape(len(is_atom), -1) * targets.atom_weights[:, None]
        return jax.ops.segment_sum(flat, targets.segment_ids, len(is_atom))[targets.segment_ids]

    def compute_mean_error(errors: jax.Array, smoothing: float) -> jax.Array:
        return (jnp.sqrt((errors**2).mean(-1) + smoothing**2) * is_atom).sum() / is_atom.sum()

    energy_errors = average_over_frame(predicted.energies_ev - targets.energies_ev)
    virial_errors = average_over_frame(predicted.virials_ev - targets.virials_ev)
    errors = jnp.stack(
        [
            compute_mean_error(energy_errors, 0.001),
            compute_mean_error(predicted.forces_ev_per_a - targets.forces_ev_per_a, 0.005),
            compute_mean_error(virial_errors, 0.002),
        ]
    )
    # Without regularization, a sparsely labeled level drifts by several eV where it has no labels.
    corrections = ((predicted.features @ weights["level_readout"].T) ** 2).sum(1)
    penalty = LEVEL_REGULARIZATION * (corrections * is_atom).sum() / is_atom.sum()
    return errors @ LOSS_WEIGHTS + penalty, errors


def _add_reference_features(
    potential: Potential, labels: LabelSet, rng: np.random.Generator
) -> Potential:
    """Store the atom features of `labels` as the reference for the extrapolation grade."""
    frames = [labels.frames[index] for index in rng.permutation(len(labels.frames))]
    atom_counts = np.cumsum([len(frame.numbers) for frame in frames])
    frames = frames[: max(2, int((atom_counts <= MAX_REFERENCE_ATOM_COUNT).sum()))]
    references = ReferenceFeatures.from_frames(
        [potential.compute_features(f.numbers, f.cell_a, f.positions_a) for f in frames],
        [frame.composition for frame in frames],
    )
    return replace(potential, reference_features=references)
