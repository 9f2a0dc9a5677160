"""Group structures into padded batches of a few fixed shapes, to limit JAX compilations.

Only one representative of each symmetry orbit is included, weighted by its multiplicity.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from ase.data import covalent_radii

from bno_workflows.potential.network import CUTOFF_A, AtomBatch
from bno_workflows.structure.neighbor_list import (
    MIN_NEIGHBOR_CAPACITY,
    find_neighbors,
    get_padded_size,
)
from bno_workflows.structure.symmetry import SymmetryOperations

SMALL_BATCH_SIZES = (16, 48, 96)  # atoms; larger batches exceed the CPU cache
MIN_LARGE_BATCH_SIZE = 128


def write_atoms(
    batch: AtomBatch,
    rows: slice,
    numbers: np.ndarray,
    species: np.ndarray,
    neighbor_rows: np.ndarray,
    vectors_a: np.ndarray,
) -> None:
    """Write atoms and their neighbor lists to `rows` of `batch`."""
    batch.species[rows] = species
    batch.radii_a[rows] = covalent_radii[numbers]
    batch.indices[rows] = neighbor_rows
    batch.vectors_a[rows] = vectors_a


def build_batches(
    numbers: np.ndarray,
    species: np.ndarray,
    cells_a: np.ndarray,
    positions_a: np.ndarray,
    symmetries: Sequence[SymmetryOperations] | None,
) -> Iterator[tuple[np.ndarray, AtomBatch]]:
    """Yield each batch with the indices of its atoms, counted over all structures."""
    shape = structure_count, atom_count = positions_a.shape[:2]
    all_indices = np.arange(structure_count * atom_count).reshape(shape)
    representatives = all_indices.ravel()
    rotations = None
    if symmetries:
        representatives = np.ravel(
            all_indices[:, :1] + [s.orbit_representatives for s in symmetries]
        )
        rotations = np.concatenate([s.orbit_rotations for s in symmetries])
    multiplicities = np.bincount(representatives, minlength=all_indices.size)
    neighbors = find_neighbors(cells_a, positions_a, CUTOFF_A)
    max_neighbor_counts = neighbors.counts.reshape(shape).max(1)
    is_included = multiplicities.reshape(shape) > 0
    batch_rows = np.zeros(all_indices.size, int)
    for group in _group_structures(max_neighbor_counts, is_included.sum(1)):
        indices = all_indices[group][is_included[group]]
        local_indices = indices % atom_count
        capacity = get_padded_size(max_neighbor_counts[group[-1]], MIN_NEIGHBOR_CAPACITY)
        neighbor_indices = (
            neighbors.indices[indices, :capacity] + (indices - local_indices)[:, None]
        )
        batch_rows[indices] = np.arange(len(indices))
        batch = AtomBatch.create_empty(_get_batch_size(len(indices)), capacity)
        rows = slice(len(indices))
        write_atoms(
            batch,
            rows,
            numbers[local_indices],
            species[local_indices],
            batch_rows[representatives[neighbor_indices]],
            neighbors.vectors_a[indices, :capacity],
        )
        batch.multiplicities[rows] = multiplicities[indices]
        if rotations is not None:
            batch.rotations[:, :, rows] = rotations[neighbor_indices].transpose(2, 3, 0, 1)
        yield indices, batch


def _get_batch_size(atom_count: int) -> int:
    large_size = get_padded_size(atom_count, MIN_LARGE_BATCH_SIZE)
    return next((size for size in SMALL_BATCH_SIZES if size >= atom_count), large_size)


def _group_structures(max_neighbor_counts: np.ndarray, sizes: np.ndarray) -> Iterator[list[int]]:
    """Group by ascending neighbor count, so that one dense structure enlarges only one batch."""
    group: list[int] = []
    atom_count = 0
    for index in np.argsort(max_neighbor_counts, kind="stable").tolist():
        if group and atom_count + sizes[index] > SMALL_BATCH_SIZES[-1]:
            yield group
            group = []
            atom_count = 0
        group.append(index)
        atom_count += sizes[index]
    yield group
