"""An array-based periodic structure, with conversions to ASE, pymatgen and spglib."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii
from ase.geometry import minkowski_reduce

from bno_workflows.composition.formula import format_formula

# Volume per atom over the cube of the covalent radius, in a tetrahedral network.
TETRAHEDRAL_VOLUME_RATIO = 64 / 27**0.5


@dataclass(frozen=True, eq=False)
class Crystal:
    numbers: np.ndarray  # (atoms,)
    cell_a: np.ndarray  # (3, 3), a lattice vector in each row
    positions_a: np.ndarray  # (atoms, 3), Cartesian

    @classmethod
    def from_fractional_coordinates(
        cls, numbers: Any, cell_a: Any, fractional_coordinates: Any
    ) -> Crystal:
        cell_a = np.array(cell_a, float)
        return cls(np.array(numbers, int), cell_a, np.asarray(fractional_coordinates) @ cell_a)

    @classmethod
    def from_ase(cls, atoms: Atoms) -> Crystal:
        return cls(atoms.numbers.copy(), atoms.cell.array.copy(), atoms.positions.copy())

    @classmethod
    def from_dict(cls, structure: dict[str, Any]) -> Crystal:
        """Restore the output of `as_dict` bit for bit."""
        sites = structure["sites"]
        return cls(
            np.array([chemical_symbols.index(site["species"][0]["element"]) for site in sites]),
            np.array(structure["lattice"]["matrix"], float),
            np.array([site["xyz"] for site in sites], float),
        )

    def as_dict(self) -> dict[str, Any]:
        """Serialize in pymatgen's `Structure` format, ten times faster than pymatgen does."""
        symbols = [chemical_symbols[z] for z in self.numbers]
        sites = zip(
            symbols, self.fractional_coordinates.tolist(), self.positions_a.tolist(), strict=True
        )
        return {
            "@module": "pymatgen.core.structure",
            "@class": "Structure",
            "charge": 0,
            "lattice": {"matrix": self.cell_a.tolist(), "pbc": [True] * 3},
            "sites": [
                {"species": [{"element": symbol, "occu": 1}], "abc": abc, "xyz": xyz}
                for symbol, abc, xyz in sites
            ],
        }

    def to_spglib(self) -> tuple[list, list, list]:
        return self.cell_a.tolist(), self.fractional_coordinates.tolist(), self.numbers.tolist()

    def to_ase(self) -> Atoms:
        return Atoms(self.numbers, cell=self.cell_a, positions=self.positions_a, pbc=True)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def formula(self) -> str:
        return format_formula(self.numbers.tolist())

    @property
    def fractional_coordinates(self) -> np.ndarray:
        return self.positions_a @ np.linalg.inv(self.cell_a)

    @property
    def volume_a3(self) -> float:
        return float(abs(np.linalg.det(self.cell_a)))

    def reduce_cell(self) -> Crystal:
        """Return the crystal with a Minkowski-reduced cell, in the same orientation."""
        cell_a = np.array(minkowski_reduce(self.cell_a)[0])
        cell_a *= np.sign(np.linalg.det(cell_a))
        fractional_coordinates = self.positions_a @ np.linalg.inv(cell_a) % 1
        return Crystal.from_fractional_coordinates(self.numbers, cell_a, fractional_coordinates)

    def sort_by_element(self) -> tuple[Crystal, np.ndarray]:
        """Return the crystal sorted by atomic number, and the inverse permutation."""
        order = np.argsort(self.numbers, kind="stable")
        return Crystal(self.numbers[order], self.cell_a, self.positions_a[order]), np.argsort(order)

    def get_max_strain_to(self, other: Crystal) -> float:
        """Return the maximum absolute component of the deformation from this cell to `other`."""
        return float(np.abs(np.linalg.solve(self.cell_a, other.cell_a) - np.eye(3)).max())

    def to_pymatgen(self) -> Any:
        from pymatgen.core import Structure  # slow to load

        return Structure.from_dict(self.as_dict())

    def rattle_atoms(self, std_a: float, rng: np.random.Generator) -> Crystal:
        displacements_a = rng.normal(0, std_a, self.positions_a.shape)
        return Crystal(self.numbers, self.cell_a, self.positions_a + displacements_a)


def estimate_network_volume_a3(numbers: np.ndarray) -> float:
    """Estimate the cell volume of `numbers` as a dense covalent network."""
    return float(TETRAHEDRAL_VOLUME_RATIO * (covalent_radii[numbers] ** 3).sum())


# The symmetric strain tensors that the six Voigt components multiply.
VOIGT_STRAINS = np.zeros((6, 3, 3))

for _component, (_i, _j) in enumerate([(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]):
    VOIGT_STRAINS[_component, _i, _j] += 0.5
    VOIGT_STRAINS[_component, _j, _i] += 0.5
