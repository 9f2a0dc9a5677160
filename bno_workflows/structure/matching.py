"""Whether two cells describe one crystal, by a direct comparison of their atomic positions."""

import numpy as np
import spglib

from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.standard_cell import list_unimodular_matrices

PRIMITIVE_TOLERANCE_A = 0.05
SAME_COORDINATE_TOLERANCE_A = 0.01


def reduce_for_matching(crystal: Crystal) -> Crystal:
    """Return the reduced primitive cell that `match_crystals` requires."""
    crystal = crystal.reduce_cell()
    primitive = spglib.standardize_cell(
        crystal.to_spglib(), to_primitive=True, no_idealize=True, symprec=PRIMITIVE_TOLERANCE_A
    )
    if primitive is None:
        return crystal
    lattice_a, coordinates, atomic_numbers = primitive
    return Crystal.from_fractional_coordinates(atomic_numbers, lattice_a, coordinates).reduce_cell()


def have_same_coordinates(first: Crystal, second: Crystal) -> bool:
    """Compare two cells as they are given, in any order of atoms. This is much faster."""
    return (
        sorted(first.numbers) == sorted(second.numbers)
        and np.allclose(first.cell_a, second.cell_a, rtol=0, atol=SAME_COORDINATE_TOLERANCE_A)
        and _match_positions(
            first, second.numbers, second.fractional_coordinates, SAME_COORDINATE_TOLERANCE_A
        )
    )


def match_crystals(
    first: Crystal, second: Crystal, max_strain: float, max_displacement_a: float
) -> bool:
    """Compare two reduced primitive cells. A crystal matches its mirror image."""
    if sorted(first.numbers) != sorted(second.numbers):
        return False
    bases = list_unimodular_matrices()
    deformations = np.linalg.inv(first.cell_a) @ bases @ second.cell_a
    is_close = (deformations**2).sum((1, 2)) <= 3 * np.exp(2 * max_strain)  # saves most SVDs
    stretches = np.linalg.svd(deformations[is_close], compute_uv=False)
    bases = bases[is_close][np.abs(np.log(stretches)).max(1) <= max_strain]
    return any(
        _match_positions(first, second.numbers, coordinates, max_displacement_a)
        for coordinates in second.fractional_coordinates
        @ np.linalg.inv(np.concatenate([bases, -bases]))
    )


def _match_positions(
    crystal: Crystal, atomic_numbers: np.ndarray, coordinates: np.ndarray, max_displacement_a: float
) -> bool:
    """Whether a translation takes `coordinates` to the atoms of `crystal`."""
    elements, counts = np.unique(atomic_numbers, return_counts=True)
    rarest, targets = elements[counts.argmin()], crystal.fractional_coordinates
    shifts = targets[crystal.numbers == rarest] - coordinates[atomic_numbers == rarest][0]
    displacements_a = np.zeros((len(shifts), 0, 3))
    for atomic_number, position in zip(atomic_numbers, coordinates, strict=True):
        offsets = targets[crystal.numbers == atomic_number] - (position + shifts)[:, None]
        offsets_a = (offsets - offsets.round()) @ crystal.cell_a
        nearest_a = offsets_a[np.arange(len(shifts)), (offsets_a**2).sum(2).argmin(1)]
        is_near = np.linalg.norm(nearest_a, axis=1) <= 2 * max_displacement_a
        if not is_near.any():
            return False
        shifts = shifts[is_near]
        displacements_a = np.concatenate([displacements_a, nearest_a[:, None]], 1)[is_near]
    displacements_a -= displacements_a.mean(1, keepdims=True)
    return bool(np.linalg.norm(displacements_a, axis=2).max(1).min() <= max_displacement_a)
