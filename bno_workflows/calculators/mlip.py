"""The machine-learned potential as a level of theory."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bno_workflows import data
from bno_workflows.calculators.base import Calculator, Evaluation
from bno_workflows.potential.model import Potential
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.symmetry import SymmetryOperations


class MlipCalculator(Calculator):
    uses_symmetry = True

    def __init__(self, path: Path | None = None) -> None:
        path = path or data.BUNDLED_POTENTIAL
        self.potential = Potential.from_file(path)
        self.level = f"builtin:{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}"

    def _evaluate_batch(
        self,
        numbers: np.ndarray,
        cells_a: np.ndarray,
        positions_a: np.ndarray,
        symmetries: Sequence[SymmetryOperations] | None = None,
    ) -> Evaluation:
        return Evaluation(*self.potential.evaluate_batch(numbers, cells_a, positions_a, symmetries))

    _evaluate_symmetric = _evaluate_batch

    def compute_extrapolation(self, crystal: Crystal) -> float:
        return self.potential.compute_extrapolation(
            crystal.numbers, crystal.cell_a, crystal.positions_a
        )

    def estimate_energy_error_ev(self, extrapolation: float) -> float | None:
        return self.potential.estimate_energy_error_ev(extrapolation)

    def check_elements(self, numbers: np.ndarray) -> None:
        self.potential.get_species_indices(numbers)

    def get_isolated_atoms_energy_ev(self, numbers: np.ndarray) -> float:
        return float(
            self.potential.atom_energies_ev[self.potential.get_species_indices(numbers)].sum()
        )
