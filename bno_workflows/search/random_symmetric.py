"""Random structures with space-group symmetry."""

from functools import cache

import numpy as np
import spglib
from ase.data import covalent_radii
from numba import njit

from bno_workflows.structure.crystal import Crystal, estimate_network_volume_a3
from bno_workflows.structure.validation import satisfies_min_distances

MIN_DISTANCE_RATIO = 0.8  # relative to the sum of covalent radii
ORBIT_ATTEMPTS_PER_ATOM = 80
MAX_ASPECT_RATIO = 3.8
CENTROSYMMETRIC_WEIGHT = 3.0
LOW_SYMMETRY_WEIGHT = 0.25  # triclinic and monoclinic groups accept almost any composition
_LAST_GROUP_BY_FAMILY = (2, 15, 74, 142, 194, 230)

# Primitive lattice vectors as rows, in units of the conventional ones.
_CENTERINGS = {
    "P": np.eye(3),
    "A": np.array([[2, 0, 0], [0, 1, 1], [0, -1, 1]]) / 2,
    "C": np.array([[1, -1, 0], [1, 1, 0], [0, 0, 2]]) / 2,
    "I": np.array([[-1, 1, 1], [1, -1, 1], [1, 1, -1]]) / 2,
    "F": np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2,
    "R": np.array([[2, 1, 1], [-1, 1, 1], [-1, -2, 1]]) / 3,
}


def generate_symmetric_crystal(numbers: np.ndarray, rng: np.random.Generator) -> Crystal:
    """Return a primitive cell of `numbers` (ascending) in a random compatible space group."""
    elements, counts = np.unique(numbers, return_counts=True)
    radii_a = MIN_DISTANCE_RATIO * covalent_radii[elements]
    volume_a3 = estimate_network_volume_a3(numbers) * rng.uniform(1.05, 1.5)
    while True:
        rotations, translations = get_primitive_operations(
            1 + int(_get_cumulative_probabilities().searchsorted(rng.random()))
        )
        cell_a = _sample_lattice(rotations, volume_a3, rng)
        order = rng.permutation(len(elements))
        points = rng.random((ORBIT_ATTEMPTS_PER_ATOM * len(numbers), 3))
        coordinates = _fill_orbits(
            cell_a, rotations, translations, counts[order], radii_a[order], points
        )
        if len(coordinates) == len(numbers):
            by_element = np.argsort(np.repeat(order, counts[order]), kind="stable")
            crystal = Crystal.from_fractional_coordinates(
                numbers, cell_a, coordinates[by_element]
            ).reduce_cell()
            if satisfies_min_distances(crystal):
                return crystal
        volume_a3 *= 1.003  # guarantees termination for compositions with a low packing fraction


@cache
def get_primitive_operations(group: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rotations and translations in fractional coordinates of the primitive cell."""
    hall_number, centering = _get_standard_settings()[group]
    operations = spglib.get_symmetry_from_database(hall_number)
    assert operations is not None
    basis = _CENTERINGS[centering].T
    inverse = np.linalg.inv(basis)
    rotations = np.rint(inverse @ operations["rotations"] @ basis) + 0.0
    rotations, first_indices = np.unique(rotations, axis=0, return_index=True)
    return rotations, np.ascontiguousarray(operations["translations"][first_indices] @ inverse.T)


@cache
def _get_standard_settings() -> dict[int, tuple[int, str]]:
    group_types = (spglib.get_spacegroup_type(hall_number) for hall_number in range(530, 0, -1))
    return {
        t.number: (t.hall_number, t.international_full[0]) for t in group_types if t is not None
    }


@cache
def _get_cumulative_probabilities() -> np.ndarray:
    """Return cumulative space group probabilities, favoring centrosymmetric groups as nature does.

    Weights are normalized per Bravais lattice, or the many tetragonal groups would dominate.
    """
    groups = range(1, 231)
    families = np.searchsorted(_LAST_GROUP_BY_FAMILY, groups)
    centerings = [_get_standard_settings()[group][1].replace("A", "C") for group in groups]
    _, lattices = np.unique(
        [f"{f}{c}" for f, c in zip(families, centerings, strict=True)], return_inverse=True
    )
    has_inversion = [
        (get_primitive_operations(g)[0] == -np.eye(3)).all((1, 2)).any() for g in groups
    ]
    weights = np.where(has_inversion, CENTROSYMMETRIC_WEIGHT, 1.0)
    weights /= np.bincount(lattices, weights)[lattices]
    weights[:15] *= LOW_SYMMETRY_WEIGHT
    return np.cumsum(weights) / weights.sum()


def _sample_lattice(
    rotations: np.ndarray, volume_a3: float, rng: np.random.Generator
) -> np.ndarray:
    """Sample a symmetric lattice with angles between those of the bcc and fcc primitive cells."""
    while True:
        cosines = np.triu(rng.uniform(-0.3, 0.6) + rng.normal(0, 0.2, (3, 3)), 1)
        lengths = np.exp(rng.normal(0, 0.35, 3))
        metric = (np.eye(3) + cosines + cosines.T) * np.outer(lengths, lengths)
        metric = (rotations.transpose(0, 2, 1) @ metric @ rotations).mean(0)
        min_eigenvalue, _, max_eigenvalue = np.linalg.eigvalsh(metric)
        if max_eigenvalue < MAX_ASPECT_RATIO**2 * min_eigenvalue:
            cell = np.linalg.cholesky(metric)
            return cell * (volume_a3 / cell.diagonal().prod()) ** (1 / 3)


@njit(cache=True)
def _fill_orbits(
    cell: np.ndarray,
    rotations: np.ndarray,
    translations: np.ndarray,
    counts: np.ndarray,
    radii: np.ndarray,
    points: np.ndarray,
) -> np.ndarray:
    """Add the non-overlapping orbits of `points`, element by element, and return the sites."""
    sites, site_radii = np.empty((counts.sum(), 3)), np.empty(counts.sum())
    orbit, offset = np.empty((len(rotations), 3)), np.empty(3)
    site_count, element, remaining_count, failure_count = 0, 0, counts[0], 0
    for point in points:
        size = _compute_orbit(cell, rotations, translations, point, 2 * radii[element], orbit)
        is_valid = 0 < size <= remaining_count
        for other in range(site_count):  # by symmetry, checking one image suffices
            min_distance = radii[element] + site_radii[other]
            is_valid = (
                is_valid and _compute_distance(cell, orbit[0], sites[other], offset) > min_distance
            )
        if not is_valid:
            failure_count += 1
            if failure_count > 4 * ORBIT_ATTEMPTS_PER_ATOM:
                break
            continue
        for image in range(size):
            for axis in range(3):
                sites[site_count, axis] = orbit[image, axis]
            site_radii[site_count] = radii[element]
            site_count += 1
        remaining_count, failure_count = remaining_count - size, 0
        if remaining_count == 0:
            element += 1
            if element == len(counts):
                break
            remaining_count = counts[element]
    return sites[:site_count]


@njit(cache=True)
def _compute_orbit(
    cell: np.ndarray,
    rotations: np.ndarray,
    translations: np.ndarray,
    point: np.ndarray,
    min_distance: float,
    orbit: np.ndarray,
) -> int:
    """Write the distinct images of `point` to `orbit` and return their count, or 0 on overlap.

    A point within `min_distance` of its images is moved to their centroid, a special position.
    """
    image, offset, shift = np.empty(3), np.empty(3), np.empty(3)
    for _ in range(4):
        size, near_count, has_overlap = 0, 0, False
        shift[:] = 0
        for operation in range(len(rotations)):
            for axis in range(3):
                row = rotations[operation, axis]
                image[axis] = row[0] * point[0] + row[1] * point[1] + row[2] * point[2]
                image[axis] += translations[operation, axis]
            distance = _compute_distance(cell, point, image, offset)
            if distance < min_distance:
                near_count += 1
                has_overlap = has_overlap or distance > 1e-6
                for axis in range(3):
                    shift[axis] += offset[axis]
            is_new = not has_overlap
            for index in range(size):
                is_new = is_new and _compute_distance(cell, orbit[index], image, offset) > 1e-6
            if is_new:
                for axis in range(3):
                    orbit[size, axis] = image[axis]
                size += 1
        if not has_overlap:
            return size
        for axis in range(3):
            point[axis] += shift[axis] / near_count
    return 0


@njit(cache=True)
def _compute_distance(
    cell: np.ndarray, start: np.ndarray, end: np.ndarray, offset: np.ndarray
) -> float:
    """Return the minimum-image distance in fractional space, and write its vector to `offset`."""
    for axis in range(3):
        offset[axis] = end[axis] - start[axis] - np.rint(end[axis] - start[axis])
    squared = 0.0
    for axis in range(3):
        component = (
            offset[0] * cell[0, axis] + offset[1] * cell[1, axis] + offset[2] * cell[2, axis]
        )
        squared += component * component
    return np.sqrt(squared)
