"""Symmetry and connectivity."""

from typing import Any

import numpy as np
import spglib
from ase.data import covalent_radii

from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.neighbor_list import NeighborList, find_neighbors
from bno_workflows.structure.standard_cell import SYMMETRY_TOLERANCE_A

MAX_BOND_RATIO = 1.25  # of the covalent radii's sum


def find_space_group(crystal: Crystal) -> tuple[str, int]:
    dataset = spglib.get_symmetry_dataset(crystal.to_spglib(), SYMMETRY_TOLERANCE_A)
    return (dataset.international, dataset.number) if dataset else ("P1", 1)


def describe_geometry(crystal: Crystal) -> dict[str, Any]:
    """Return the result fields that follow from the geometry, in the cell of `crystal`."""
    symbol, number = find_space_group(crystal)
    return {
        "structure": crystal.as_dict(),
        "space_group": symbol,
        "space_group_number": number,
        "dimensionality": compute_dimensionality(crystal),
        "density_per_a3": len(crystal) / crystal.volume_a3,
    }


def get_primitive_cell(crystal: Crystal) -> Crystal:
    """Return a primitive cell in the same orientation, so that tensors apply to both cells."""
    primitive = spglib.standardize_cell(
        crystal.to_spglib(), to_primitive=True, no_idealize=True, symprec=SYMMETRY_TOLERANCE_A
    )
    if primitive and len(primitive[2]) < len(crystal):
        lattice_a, coordinates, atomic_numbers = primitive
        crystal = Crystal.from_fractional_coordinates(atomic_numbers, lattice_a, coordinates)
    return crystal.reduce_cell()


def is_in_contact(
    vectors_a: np.ndarray, numbers: np.ndarray, neighbor_numbers: np.ndarray, bond_ratio: float
) -> np.ndarray:
    """Mask the (atom, neighbor) vectors shorter than `bond_ratio` of the covalent radii's sum."""
    limits_a = bond_ratio * (covalent_radii[numbers, None] + covalent_radii[neighbor_numbers])
    return (vectors_a**2).sum(2) < limits_a**2


def find_contacts(crystal: Crystal, bond_ratio: float) -> tuple[NeighborList, np.ndarray]:
    """Return a neighbor list, and the mask of its pairs that are in contact."""
    numbers = crystal.numbers
    cutoff_a = 2.01 * (bond_ratio * covalent_radii[numbers].max())
    table = find_neighbors(crystal.cell_a[None], crystal.positions_a[None], cutoff_a)
    return table, is_in_contact(table.vectors_a, numbers, numbers[table.indices], bond_ratio)


def find_bonded_neighbors(crystal: Crystal) -> list[list[tuple[int, np.ndarray]]]:
    """List for each atom the index of each bonded atom and the fractional vector to it."""
    table, bonded = find_contacts(crystal, MAX_BOND_RATIO)
    vectors = table.vectors_a @ np.linalg.inv(crystal.cell_a)
    return [
        list(zip(indices[mask].tolist(), atom_vectors[mask], strict=True))
        for indices, atom_vectors, mask in zip(table.indices, vectors, bonded, strict=True)
    ]


def compute_dimensionality(crystal: Crystal) -> int:
    """Return the rank of the bond graph: 0 molecules, 1 chains, 2 layers, 3 networks."""
    neighbors = find_bonded_neighbors(crystal)
    coordinates: dict[int, np.ndarray] = {}
    dimensionality = 0
    for start in range(len(crystal)):
        if start in coordinates:
            continue
        coordinates[start] = np.zeros(3)
        frontier, cycles = [start], [np.zeros(3)]
        for i in frontier:
            for j, vector in neighbors[i]:
                if j not in coordinates:
                    coordinates[j] = coordinates[i] + vector
                    frontier.append(j)
                cycles.append(np.rint(coordinates[i] + vector - coordinates[j]))
        dimensionality = max(dimensionality, int(np.linalg.matrix_rank(np.array(cycles))))
    return dimensionality


def find_vacancies_a(crystal: Crystal) -> np.ndarray:
    """Find the empty sites of a tetrahedral network: voids between four undercoordinated atoms."""
    neighbors = find_bonded_neighbors(crystal)
    is_undercoordinated = np.array([len(bonds) < 4 for bonds in neighbors])
    shifts_a = (np.indices((5, 5, 5)).reshape(3, -1).T - 2) @ crystal.cell_a
    images_a = (shifts_a[:, None] + crystal.positions_a).reshape(-1, 3)
    bond_length_a = 2 * covalent_radii[crystal.numbers].mean()
    vacancies: list[np.ndarray] = []
    for atom in np.flatnonzero([2 <= len(bonds) < 4 for bonds in neighbors]):
        bonds_a = np.array([vector for _, vector in neighbors[atom]]) @ crystal.cell_a
        direction = -(bonds_a / np.linalg.norm(bonds_a, axis=1, keepdims=True)).sum(0)
        center_a = crystal.positions_a[atom] + bond_length_a * direction / (
            np.linalg.norm(direction) + 1e-9
        )
        nearest = np.argsort(np.linalg.norm(images_a - center_a, axis=1))[:4]
        center_a = images_a[nearest].mean(0)
        distances_a = np.linalg.norm(images_a - center_a, axis=1)
        is_void = (
            0.9 * bond_length_a < distances_a.min()
            and distances_a[nearest].max() < 1.35 * bond_length_a
        )
        site = center_a @ np.linalg.inv(crystal.cell_a) % 1
        is_new = all(np.abs((site - other + 0.5) % 1 - 0.5).max() > 0.01 for other in vacancies)
        if is_void and is_new and is_undercoordinated[nearest % len(crystal)].all():
            vacancies.append(site)
    return np.array(vacancies).reshape(-1, 3) @ crystal.cell_a
