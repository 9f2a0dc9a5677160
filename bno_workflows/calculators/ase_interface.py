"""The potential as an ASE calculator."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator as AseBase
from ase.calculators.calculator import all_changes
from ase.stress import full_3x3_to_voigt_6_stress

from bno_workflows import data
from bno_workflows.potential.model import Potential
from bno_workflows.potential.network import CUTOFF_A


class BnoCalculator(AseBase):
    """An ASE calculator for the machine-learned potential.

    Parameters
    ----------
    potential
        Path of a potential file. By default, the bundled potential.
    **kwargs
        Passed to ASE's base class.
    """

    implemented_properties: ClassVar = ["energy", "free_energy", "forces", "stress"]  # type: ignore[misc]

    def __init__(self, potential: str | Path | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.potential = Potential.from_file(Path(potential or data.BUNDLED_POTENTIAL))

    def get_extrapolation(self, atoms: Atoms) -> float:
        """Return the distance of a structure from the potential's training data.

        Parameters
        ----------
        atoms
            The structure.

        Returns
        -------
        float
            Above 1, the structure is outside the training data.
        """
        return self.potential.compute_extrapolation(
            atoms.numbers, _get_periodic_cell_a(atoms), atoms.positions
        )

    def check_state(self, atoms: Atoms, tol: float = 0.0) -> list[str]:
        """Compare exactly: ASE's comparison with tolerances costs a third of a force call."""
        if self.atoms is None:
            return list(all_changes)
        return [
            name
            for name in ("positions", "numbers", "cell", "pbc")
            if not np.array_equal(getattr(atoms, name), getattr(self.atoms, name))
        ]

    def calculate(
        self, atoms: Atoms | None = None, properties: Any = None, system_changes: Any = all_changes
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        energies, forces, stresses = self.potential.evaluate_batch(
            self.atoms.numbers, _get_periodic_cell_a(self.atoms)[None], self.atoms.positions[None]
        )
        self.results = {
            "energy": float(energies[0]),
            "free_energy": float(energies[0]),
            "forces": forces[0],
        }
        if self.atoms.pbc.all():
            self.results["stress"] = full_3x3_to_voigt_6_stress(stresses[0])


def _get_periodic_cell_a(atoms: Atoms) -> np.ndarray:
    """Return the cell, with more vacuum than the cutoff along each non-periodic axis."""
    if atoms.pbc.all():
        return atoms.cell.array
    cell_a = atoms.cell.uncomplete(atoms.pbc).complete().array
    extents_a = np.ptp(atoms.positions @ cell_a.T, axis=0)
    return cell_a * np.where(atoms.pbc, 1, extents_a + 2 * CUTOFF_A)[:, None]
