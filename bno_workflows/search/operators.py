"""Variation operators. All except `transmute_atoms` preserve the atoms and their order."""

import numpy as np

from bno_workflows.calculators.model_hessian import build_model_hessian
from bno_workflows.structure.crystal import Crystal, estimate_network_volume_a3

STRAIN_STD = 0.25
SOFT_MODE_COUNT = 6
VOID_PROBE_COUNT = 60
SOFT_MODE_AMPLITUDE_RANGE_A = (0.7, 1.5)  # maximum atomic displacement


def apply_heredity(
    first_parent: Crystal, second_parent: Crystal, rng: np.random.Generator
) -> Crystal:
    """Join a slab of one parent to the rest of the cell from the other."""
    axis, cut = rng.integers(3), rng.uniform(0.25, 0.75)
    lower, upper = (
        (parent.fractional_coordinates + rng.random(3)) % 1
        for parent in (first_parent, second_parent)
    )
    coordinates = lower.copy()
    for z in np.unique(first_parent.numbers):
        indices = np.flatnonzero(first_parent.numbers == z)
        replaced = indices[lower[indices, axis] > cut]
        descending = indices[np.argsort(-upper[indices, axis])]
        coordinates[replaced] = upper[descending[: len(replaced)]]
    metric = (
        cut * first_parent.cell_a @ first_parent.cell_a.T
        + (1 - cut) * second_parent.cell_a @ second_parent.cell_a.T
    )
    volume_a3 = cut * first_parent.volume_a3 + (1 - cut) * second_parent.volume_a3
    return _build_scaled_crystal(
        first_parent.numbers, np.linalg.cholesky(metric), coordinates, volume_a3
    )


def mutate_strain(parent: Crystal, rng: np.random.Generator) -> Crystal:
    strain = rng.normal(0, STRAIN_STD, (3, 3))
    stretches, axes = np.linalg.eigh((strain + strain.T) / 2)
    cell_a = parent.cell_a @ (axes * np.exp(stretches)) @ axes.T
    return _build_scaled_crystal(
        parent.numbers, cell_a, parent.fractional_coordinates, parent.volume_a3
    )


def swap_atoms(parent: Crystal, rng: np.random.Generator, pair_count: int = 0) -> Crystal:
    """Exchange `pair_count` pairs of unlike atoms, or one or two at random if it is 0."""
    positions_a = parent.positions_a.copy()
    for _ in range(pair_count or rng.integers(1, 3)):
        first = rng.integers(len(parent))
        second = rng.choice(np.flatnonzero(parent.numbers != parent.numbers[first]))
        positions_a[[first, second]] = positions_a[[second, first]]
    return Crystal(parent.numbers, parent.cell_a, positions_a)


def mutate_soft_mode(parent: Crystal, rng: np.random.Generator) -> Crystal:
    """Displace the atoms along one of the lowest modes of the model Hessian."""
    hessian = build_model_hessian(parent.numbers, parent.cell_a, parent.positions_a)[:-6, :-6]
    modes = np.linalg.eigh(hessian)[1][
        :, 3 : 3 + SOFT_MODE_COUNT
    ]  # the first three are translations
    displacements_a = modes[:, rng.integers(modes.shape[1])].reshape(-1, 3) * rng.choice([-1, 1])
    displacements_a *= (
        rng.uniform(*SOFT_MODE_AMPLITUDE_RANGE_A) / np.linalg.norm(displacements_a, axis=1).max()
    )
    return Crystal(parent.numbers, parent.cell_a, parent.positions_a + displacements_a)


def transmute_atoms(parent: Crystal, numbers: np.ndarray, rng: np.random.Generator) -> Crystal:
    """Convert `parent` to `numbers`: substitute or remove surplus atoms, and fill voids."""
    coordinates = np.full((len(numbers), 3), np.nan)
    surplus_sites: list[np.ndarray] = []
    for z in np.union1d(numbers, parent.numbers):
        sites = rng.permutation(parent.fractional_coordinates[parent.numbers == z])
        rows = np.flatnonzero(numbers == z)[: len(sites)]
        coordinates[rows] = sites[: len(rows)]
        surplus_sites += list(sites[len(rows) :])
    for row in rng.permutation(np.flatnonzero(np.isnan(coordinates[:, 0]))):
        if surplus_sites:
            coordinates[row] = surplus_sites.pop(rng.integers(len(surplus_sites)))
        else:
            probes = rng.random((VOID_PROBE_COUNT, 3))
            offsets = probes[:, None] - coordinates
            distances_a = np.linalg.norm((offsets - offsets.round()) @ parent.cell_a, axis=2)
            coordinates[row] = probes[np.nanmin(distances_a, 1).argmax()]
    volume_a3 = (
        parent.volume_a3
        * estimate_network_volume_a3(numbers)
        / estimate_network_volume_a3(parent.numbers)
    )
    return _build_scaled_crystal(numbers, parent.cell_a, coordinates, volume_a3)


def _build_scaled_crystal(
    numbers: np.ndarray, cell_a: np.ndarray, coordinates: np.ndarray, volume_a3: float
) -> Crystal:
    scale = (volume_a3 / abs(np.linalg.det(cell_a))) ** (1 / 3)
    return Crystal.from_fractional_coordinates(numbers, scale * cell_a, coordinates)
