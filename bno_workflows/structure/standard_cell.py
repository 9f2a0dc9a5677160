"""The conventional cell of a crystal in the IEEE orientation, whatever cell it was given in.

The setting is the first that the International Tables list for the space group. The c axis is
along z and the a axis is in the xz plane. Where the setting leaves a choice, the axes have the
IEEE order: c < a < b if orthorhombic, c < a if monoclinic, and a < b < c if triclinic.
"""

from dataclasses import dataclass
from functools import cache
from itertools import permutations, product

import gemmi
import numpy as np
import spglib
from ase.geometry import cellpar_to_cell

from bno_workflows.structure.crystal import VOIGT_STRAINS, Crystal

SYMMETRY_TOLERANCE_A = 0.01
# Within these tolerances the lattice does not decide between two cells, and the atoms do.
LENGTH_TOLERANCE_A = 0.002
COSINE_TOLERANCE = 0.001
TRANSLATION_DENOMINATOR = 24
# Near the origin, and invariant under no change of basis.
_SCORE_CENTER = np.array([0.13, 0.09, 0.06])


@dataclass(frozen=True, eq=False)
class StandardCell:
    """A standardized crystal. An input position r is at `r @ rotation + translation_a` in it."""

    crystal: Crystal
    hall_number: int
    rotation: np.ndarray
    translation_a: np.ndarray

    @property
    def space_group_type(self) -> spglib.SpaceGroupType:
        return _get_space_group_type(self.hall_number)

    @property
    def setting(self) -> gemmi.SpaceGroup:
        operations = gemmi.symops_from_hall(self.space_group_type.hall_symbol)
        return gemmi.find_spacegroup_by_ops(operations)

    @property
    def space_group_symbol(self) -> str:
        return self.space_group_type.international_short

    def transform_elastic_tensor(self, tensor: np.ndarray) -> np.ndarray:
        """Rotate a 6 x 6 tensor from the input's frame, and average it over the point group."""
        lattice_a = self.crystal.cell_a
        rotations = np.unique(_get_operations(self.hall_number)[0], axis=0)
        frames = self.rotation @ np.linalg.inv(lattice_a) @ rotations.mT @ lattice_a
        strains = frames[:, None] @ VOIGT_STRAINS @ frames.mT[:, None]
        matrices = np.einsum("ovij,wij->ovw", strains, VOIGT_STRAINS) * [1, 1, 1, 2, 2, 2]
        # Adding 0.0 turns -0.0 into 0.0.
        return (matrices @ tensor @ matrices.mT).mean(0).round(6) + 0.0

    def find_site_index(self, input_position_a: np.ndarray) -> int:
        """Return the first site that is a lattice translate of an atom of the input."""
        rotations, translations = _get_operations(self.hall_number)
        centerings = translations[(rotations == np.eye(3)).all((1, 2))] / TRANSLATION_DENOMINATOR
        position_a = input_position_a @ self.rotation + self.translation_a
        offsets = self.crystal.fractional_coordinates - position_a @ np.linalg.inv(
            self.crystal.cell_a
        )
        offsets = offsets + centerings[:, None]
        distances_a = np.linalg.norm((offsets - offsets.round()) @ self.crystal.cell_a, axis=2)
        return int(distances_a.argmin(1).min())

    def list_wyckoff_sites(self) -> list[tuple[int, int, str]]:
        """Return the first atom's index, the multiplicity and the letter of each orbit."""
        if self.hall_number == 1:
            return [(index, 1, "a") for index in range(len(self.crystal))]
        dataset = self._get_dataset_in_own_axes()
        _, indices, counts = np.unique(
            dataset.crystallographic_orbits, return_index=True, return_counts=True
        )
        return [
            (int(index), int(count), dataset.wyckoffs[index])
            for index, count in zip(indices, counts, strict=True)
        ]

    def _get_dataset_in_own_axes(self) -> spglib.SpglibDataset:
        """spglib sorts equivalent axes by length, which would permute the Wyckoff letters."""
        lattices_a = [self.crystal.cell_a]
        if self.space_group_type.number < 75:  # the letters do not depend on the lattice
            angles_deg = (90, 90, 90) if self.space_group_type.number >= 16 else (90, 95, 90)
            lattices_a += [cellpar_to_cell([*abc, *angles_deg]) for abc in permutations((7, 8, 9))]
        _, coordinates, atomic_numbers = self.crystal.to_spglib()
        for lattice_a in lattices_a:
            cell = lattice_a.tolist(), coordinates, atomic_numbers
            dataset = spglib.get_symmetry_dataset(cell, 1e-5, hall_number=self.hall_number)
            assert dataset
            if np.allclose(dataset.transformation_matrix, np.eye(3)):
                break
        assert dataset
        return dataset


def standardize_cell(crystal: Crystal) -> StandardCell:
    """Symmetrize and reorient `crystal`. The rotation is proper, so chirality is preserved."""
    symmetric, hall_number, input_lattice_a, origin_shift = _symmetrize(crystal.reduce_cell())
    basis, shift = _select_setting(symmetric, hall_number)
    lattice_a = _orient_lattice(basis @ symmetric.cell_a)
    coordinates = (symmetric.fractional_coordinates @ np.linalg.inv(basis) + shift).round(11) % 1
    order = np.lexsort([*(coordinates.round(6) % 1).T[::-1], symmetric.numbers])
    # Symmetrization strains the lattice slightly; the polar decomposition removes the strain.
    left, _, right = np.linalg.svd(np.linalg.solve(basis @ input_lattice_a, lattice_a))
    return StandardCell(
        Crystal.from_fractional_coordinates(
            symmetric.numbers[order], lattice_a, coordinates[order]
        ),
        hall_number,
        left @ right,
        (origin_shift @ np.linalg.inv(basis) + shift) @ lattice_a,
    )


@cache
def list_unimodular_matrices() -> np.ndarray:
    """Return the changes of basis between reduced cells of one handedness."""
    matrices = np.indices((3,) * 9).reshape(9, -1).T.reshape(-1, 3, 3) - 1
    return matrices[np.linalg.det(matrices).round() == 1]


def _symmetrize(crystal: Crystal) -> tuple[Crystal, int, np.ndarray, np.ndarray]:
    """Return spglib's ideal cell, its Hall number, and its basis and origin in the input."""
    hall_number, group_number = 1, 0
    input_lattice_a, origin_shift = crystal.cell_a, np.zeros(3)
    # The ideal cell can be within the tolerance of a supergroup, although the input is not.
    while group_number != 1:
        dataset = spglib.get_symmetry_dataset(crystal.to_spglib(), SYMMETRY_TOLERANCE_A)
        if dataset is None or dataset.number <= group_number:
            break
        hall_number, group_number = dataset.hall_number, dataset.number
        input_lattice_a = np.linalg.solve(dataset.transformation_matrix.T, input_lattice_a)
        origin_shift = dataset.transformation_matrix @ origin_shift + dataset.origin_shift
        crystal = Crystal.from_fractional_coordinates(
            dataset.std_types, dataset.std_lattice, dataset.std_positions
        )
    return crystal, hall_number, input_lattice_a, origin_shift


def _select_setting(crystal: Crystal, hall_number: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the change of basis and the origin shift of the standard cell."""
    is_polar = _find_polar_axes(hall_number)
    elements, species, counts = np.unique(crystal.numbers, return_inverse=True, return_counts=True)
    weights = (len(elements) - species) ** 1.5
    input_coordinates = crystal.fractional_coordinates
    scored = []
    for basis in _list_ordered_bases(crystal.cell_a, hall_number):
        shifts = _find_origin_shifts(hall_number, tuple(basis.flat))
        coordinates = input_coordinates @ np.linalg.inv(basis)
        if is_polar.any():  # an atom of the rarest element fixes the free origin
            anchors = np.where(is_polar, coordinates[species == counts.argmin()], 0)
            shifts = (shifts[:, None] - anchors).reshape(-1, 3)
        # A smooth score, unlike an ordering of coordinates, is insensitive to noise.
        phases = 2 * np.pi * (coordinates + shifts[:, None] - _SCORE_CENTER)
        scores = np.exp(np.cos(phases).sum(2)) @ weights
        scored.append((scores.max(), basis, shifts[scores.argmax()]))
    _, basis, shift = max(scored, key=lambda candidate: candidate[0])
    return basis, shift


def _list_ordered_bases(lattice_a: np.ndarray, hall_number: int) -> np.ndarray:
    """Return the changes of basis that keep the setting and give its preferred axis order."""
    group_number = _get_space_group_type(hall_number).number
    metric_a2 = lattice_a @ lattice_a.T
    bases = list_unimodular_matrices()
    axis_order = [2, 0]
    if group_number >= 75:
        bases = bases[np.abs(bases @ metric_a2 @ bases.mT - metric_a2).max((1, 2)) < 1e-6]
    elif group_number >= 16:
        bases = bases[np.abs(bases).sum((1, 2)) == 3]
    elif group_number >= 3:
        bases = _list_monoclinic_bases()
    else:
        axis_order = [0, 1, 2]
    if group_number >= 3:  # every triclinic basis has the same setting
        bases = bases[[len(_find_origin_shifts(hall_number, tuple(b.flat))) > 0 for b in bases]]
    if group_number >= 75:
        return bases
    for axis in axis_order:
        lengths_a = np.linalg.norm(bases[:, axis] @ lattice_a, axis=1)
        bases = bases[lengths_a <= lengths_a.min() + LENGTH_TOLERANCE_A]
    metrics_a2 = bases @ metric_a2 @ bases.mT
    lengths_a = np.sqrt(metrics_a2.diagonal(axis1=1, axis2=2))
    cosines = (metrics_a2 / lengths_a[:, None] / lengths_a[:, :, None])[:, [1, 0, 0], [2, 2, 1]]
    is_obtuse = (cosines <= COSINE_TOLERANCE).all(1)
    is_acute = (cosines >= -COSINE_TOLERANCE).all(1)
    return bases[is_obtuse | (is_acute & (group_number < 3))]


@cache
def _list_monoclinic_bases() -> np.ndarray:
    return np.array(
        [
            [[p, 0, q], [0, p * s - q * r, 0], [r, 0, s]]
            for p, q, r, s in product(range(-3, 4), repeat=4)
            if abs(p * s - q * r) == 1
        ]
    )


@cache
def _find_origin_shifts(hall_number: int, flat_basis: tuple[int, ...]) -> np.ndarray:
    """Return the origin shifts, if any, with which this basis has the same operations."""
    inverse = np.reshape(flat_basis, (3, 3)).T
    forward = np.linalg.inv(inverse).round().astype(int)
    operations = _get_operations(hall_number)
    rotations, translations = forward @ operations[0] @ inverse, operations[1] @ forward.T
    group_number = _get_space_group_type(hall_number).number
    step = 2 if 143 <= group_number <= 194 else 3  # origins differ by twelfths or by eighths
    grid = step * np.indices((TRANSLATION_DENOMINATOR // step,) * 3).reshape(3, -1).T
    shifts = grid[~grid[:, _find_polar_axes(hall_number)].any(1)]
    shifted = translations[:, None] + shifts @ (np.eye(3, dtype=int) - rotations).mT
    codes = _encode_operations(rotations[:, None], shifted)
    return shifts[np.isin(codes, _encode_operations(*operations)).all(0)] / TRANSLATION_DENOMINATOR


def _encode_operations(rotations: np.ndarray, translations: np.ndarray) -> np.ndarray:
    rotation_digits = rotations.reshape(*rotations.shape[:-2], 9)
    digit_values = TRANSLATION_DENOMINATOR ** np.arange(12)
    translation_digits = translations % TRANSLATION_DENOMINATOR
    return rotation_digits @ digit_values[3:] + translation_digits @ digit_values[:3]


def _orient_lattice(lattice_a: np.ndarray) -> np.ndarray:
    c_a_b = lattice_a[[2, 0, 1]]
    return np.linalg.cholesky(c_a_b @ c_a_b.T)[[1, 2, 0]][:, [1, 2, 0]].round(11) + 0.0


def _find_polar_axes(hall_number: int) -> np.ndarray:
    return (_get_operations(hall_number)[0] == np.eye(3)).all((0, 1))


@cache
def _get_operations(hall_number: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rotations, and the translations times TRANSLATION_DENOMINATOR."""
    operations = spglib.get_symmetry_from_database(hall_number)
    assert operations
    translations = (operations["translations"] * TRANSLATION_DENOMINATOR).round()
    return operations["rotations"].astype(int), translations.astype(int)


@cache
def _get_space_group_type(hall_number: int) -> spglib.SpaceGroupType:
    group_type = spglib.get_spacegroup_type(hall_number)
    assert group_type
    return group_type
