"""Checks that a structure is physically possible and small enough to evaluate."""

from typing import Any

import numpy as np
from ase import Atoms

from bno_workflows.composition.formula import MAX_ATOM_COUNT
from bno_workflows.errors import BnoError
from bno_workflows.structure.crystal import Crystal, estimate_network_volume_a3
from bno_workflows.structure.geometry import find_contacts, get_primitive_cell

# Distances as ratios to the sum of the covalent radii. N2 has 0.77.
MIN_BOND_RATIO = 0.65
OVERLAP_BOND_RATIO = 0.4
# Volumes as ratios to the volume of a dense covalent network.
MIN_PHYSICAL_VOLUME_RATIO = 0.3
MIN_CELL_VOLUME_RATIO = 0.2

MIN_CELL_HEIGHT_A = 0.7
MAX_VOLUME_PER_ATOM_A3 = 1000.0
MIN_ISOLATED_ATOM_VOLUME_A3 = 300.0
# A conventional cell contains up to four primitive cells.
MAX_INPUT_ATOM_COUNT = 4 * MAX_ATOM_COUNT


def satisfies_min_distances(crystal: Crystal, bond_ratio: float = MIN_BOND_RATIO) -> bool:
    if crystal.volume_a3 < MIN_PHYSICAL_VOLUME_RATIO * estimate_network_volume_a3(crystal.numbers):
        return False
    return not find_contacts(crystal, bond_ratio)[1].any()


def is_cell_valid(numbers: np.ndarray, cells_a: np.ndarray) -> np.ndarray:
    """Mask out collapsed cells, whose neighbor count could hang a worker."""
    heights_a = 1 / np.linalg.norm(np.linalg.inv(cells_a), axis=1)
    min_volume_a3 = MIN_CELL_VOLUME_RATIO * estimate_network_volume_a3(numbers)
    return (np.abs(np.linalg.det(cells_a)) > min_volume_a3) & (heights_a.min(1) > MIN_CELL_HEIGHT_A)


def is_isolated_atom(atoms: Atoms) -> bool:
    is_bulk = atoms.pbc.any() and atoms.cell.volume < MIN_ISOLATED_ATOM_VOLUME_A3
    return len(atoms) == 1 and not is_bulk


def convert_structure(structure: Any) -> Crystal:
    """Convert ASE Atoms or a pymatgen Structure, which must be ordered and periodic."""
    if isinstance(structure, Crystal):
        return structure
    if not np.all(getattr(structure, "pbc", False)):
        raise BnoError("The structure is not periodic in three directions.")
    if isinstance(structure, Atoms):
        return Crystal.from_ase(structure)
    if not structure.is_ordered:
        raise BnoError("A site is partially occupied; only ordered structures are supported.")
    if invalid_species := [species for species in structure.species if not 0 < species.Z <= 118]:
        raise BnoError(f"Species {invalid_species[0]} is not an element.")
    return Crystal.from_fractional_coordinates(
        structure.atomic_numbers, structure.lattice.matrix, structure.frac_coords
    )


def validate_atom_count(atom_count: int) -> None:
    if not 0 < atom_count <= MAX_INPUT_ATOM_COUNT:
        raise BnoError(
            f"The cell has {atom_count} atoms; the limit is 1 to {MAX_INPUT_ATOM_COUNT}, "
            f"with at most {MAX_ATOM_COUNT} in the primitive cell."
        )


def validate_structure(structure: Any) -> Crystal:
    """Return the structure as a Crystal, or its primitive cell if it exceeds MAX_ATOM_COUNT."""
    crystal = convert_structure(structure)
    validate_atom_count(len(crystal))
    if not np.isfinite(np.vstack([crystal.cell_a, crystal.positions_a])).all():
        raise BnoError("A coordinate or lattice vector is not a number.")
    volume_text = f"the volume is {crystal.volume_a3 / len(crystal):.3g} Å³ per atom"
    if (
        crystal.volume_a3 < 1
        or not is_cell_valid(crystal.numbers, crystal.reduce_cell().cell_a[None])[0]
    ):
        raise BnoError(f"The cell is flat or too small: {volume_text}. Lengths must be in Å.")
    if crystal.volume_a3 > MAX_VOLUME_PER_ATOM_A3 * len(crystal):
        raise BnoError(
            f"The cell is mostly vacuum: {volume_text} (maximum {MAX_VOLUME_PER_ATOM_A3:g}). "
            "Lengths must be in Å."
        )
    if not satisfies_min_distances(crystal.reduce_cell(), OVERLAP_BOND_RATIO):
        raise BnoError(
            f"Atoms overlap ({volume_text}). Lengths must be in Å, and no atom may be listed twice."
        )
    if len(crystal) > MAX_ATOM_COUNT:
        crystal = get_primitive_cell(crystal)
    if len(crystal) > MAX_ATOM_COUNT:
        raise BnoError(
            f"The primitive cell has {len(crystal)} atoms; the limit is {MAX_ATOM_COUNT}."
        )
    return crystal
