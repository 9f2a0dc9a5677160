"""Periodic neighbor lists, in time linear in the number of atoms."""

from typing import NamedTuple

import numpy as np
from numba import njit

MIN_NEIGHBOR_CAPACITY = 32


class NeighborList(NamedTuple):
    """One row per atom. Unused slots point at the atom itself, exactly one cutoff away."""

    indices: np.ndarray  # (atoms, capacity), atom indices within each structure
    vectors_a: np.ndarray  # (atoms, capacity, 3), from the atom to its neighbor
    counts: np.ndarray  # (atoms,)


def get_padded_size(required_size: int, min_size: int) -> int:
    """Round up to 1, 1.5, 2, 3, 4, 6... times `min_size`, so that JAX compiles few shapes."""
    size = min_size
    while size * 3 // 2 < required_size:
        size *= 2
    return size if size >= required_size else size * 3 // 2


def find_neighbors(cells_a: np.ndarray, positions_a: np.ndarray, cutoff_a: float) -> NeighborList:
    """Return the concatenated neighbor lists of structures with equal atom counts."""
    cells_a = np.ascontiguousarray(cells_a, dtype=np.float64)
    positions_a = np.ascontiguousarray(positions_a, dtype=np.float64)
    capacity = MIN_NEIGHBOR_CAPACITY
    while True:
        neighbors = NeighborList(*_build_neighbor_arrays(cells_a, positions_a, cutoff_a, capacity))
        if (required_size := neighbors.counts.max()) <= capacity:
            return neighbors
        capacity = get_padded_size(required_size, MIN_NEIGHBOR_CAPACITY)


@njit(cache=True)
def _build_neighbor_arrays(
    cells: np.ndarray, positions: np.ndarray, cutoff: float, capacity: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    structure_count, atom_count = positions.shape[:2]
    indices = np.empty((structure_count * atom_count, capacity), np.int32)
    vectors = np.zeros((structure_count * atom_count, capacity, 3), np.float32)
    counts = np.zeros(structure_count * atom_count, np.int32)
    for structure in range(structure_count):
        rows = slice(structure * atom_count, (structure + 1) * atom_count)
        _fill_neighbor_arrays(
            cells[structure],
            positions[structure],
            cutoff,
            indices[rows],
            vectors[rows],
            counts[rows],
        )
    return indices, vectors, counts


@njit(cache=True)
def _fill_neighbor_arrays(
    cell: np.ndarray,
    positions: np.ndarray,
    cutoff: float,
    indices: np.ndarray,
    vectors: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fill the arrays using cell lists. A count above the capacity signals an overflow."""
    atom_count, capacity = indices.shape
    inverse = np.linalg.inv(cell)
    coordinates = positions @ inverse
    bin_counts, bin_ranges = np.empty(3, np.int64), np.empty(3, np.int64)
    atom_bins = np.empty((atom_count, 3), np.int64)
    for axis in range(3):
        height = (inverse[0, axis] ** 2 + inverse[1, axis] ** 2 + inverse[2, axis] ** 2) ** -0.5
        bin_counts[axis] = max(1, min(int(height / cutoff), 32))
        bin_ranges[axis] = int(np.ceil(cutoff * bin_counts[axis] / height))
        for i in range(atom_count):
            coordinates[i, axis] -= np.floor(coordinates[i, axis])
            atom_bins[i, axis] = min(
                int(coordinates[i, axis] * bin_counts[axis]), bin_counts[axis] - 1
            )
    wrapped = coordinates @ cell

    first_in_bin = np.full((bin_counts[0], bin_counts[1], bin_counts[2]), -1, np.int64)
    next_in_bin = np.empty(atom_count, np.int64)
    for i in range(atom_count):
        next_in_bin[i] = first_in_bin[atom_bins[i, 0], atom_bins[i, 1], atom_bins[i, 2]]
        first_in_bin[atom_bins[i, 0], atom_bins[i, 1], atom_bins[i, 2]] = i

    for i in range(atom_count):
        neighbor_count = 0
        for a in range(atom_bins[i, 0] - bin_ranges[0], atom_bins[i, 0] + bin_ranges[0] + 1):
            image_a, bin_a = divmod(a, bin_counts[0])
            for b in range(atom_bins[i, 1] - bin_ranges[1], atom_bins[i, 1] + bin_ranges[1] + 1):
                image_b, bin_b = divmod(b, bin_counts[1])
                for c in range(
                    atom_bins[i, 2] - bin_ranges[2], atom_bins[i, 2] + bin_ranges[2] + 1
                ):
                    image_c, bin_c = divmod(c, bin_counts[2])
                    dx = image_a * cell[0, 0] + image_b * cell[1, 0] + image_c * cell[2, 0]
                    dy = image_a * cell[0, 1] + image_b * cell[1, 1] + image_c * cell[2, 1]
                    dz = image_a * cell[0, 2] + image_b * cell[1, 2] + image_c * cell[2, 2]
                    dx, dy, dz = dx - wrapped[i, 0], dy - wrapped[i, 1], dz - wrapped[i, 2]
                    is_image = image_a != 0 or image_b != 0 or image_c != 0
                    j = first_in_bin[bin_a, bin_b, bin_c]
                    while j >= 0:
                        x, y, z = wrapped[j, 0] + dx, wrapped[j, 1] + dy, wrapped[j, 2] + dz
                        if x * x + y * y + z * z < cutoff * cutoff and (is_image or j != i):
                            if neighbor_count < capacity:
                                indices[i, neighbor_count] = j
                                vectors[i, neighbor_count, 0] = x
                                vectors[i, neighbor_count, 1] = y
                                vectors[i, neighbor_count, 2] = z
                            neighbor_count += 1
                        j = next_in_bin[j]
        counts[i] = neighbor_count
        for slot in range(neighbor_count, capacity):
            indices[i, slot] = i
            vectors[i, slot, 0] = cutoff
