"""The interface of a level of theory."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bno_workflows.calculators.recorder import EvaluationRecorder
from bno_workflows.schemas.training import Label
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.symmetry import SymmetryOperations

ATOM_BOX_A = 10.0


class Evaluation(NamedTuple):
    """Arrays whose first axis is the structure."""

    energies_ev: np.ndarray
    forces_ev_per_a: np.ndarray
    stresses_ev_per_a3: np.ndarray  # (structures, 3, 3), tension positive


class Tolerance(NamedTuple):
    force_ev_per_a: float
    stress_gpa: float
    max_steps: int


class RelaxationResult(NamedTuple):
    crystal: Crystal
    enthalpy_ev: float  # per atom
    converged: bool


class Precision(NamedTuple):
    """Tolerances and finite-difference step sizes that exceed a level's numerical noise."""

    relaxation: Tolerance = Tolerance(force_ev_per_a=0.001, stress_gpa=0.01, max_steps=600)
    reference: Tolerance = Tolerance(force_ev_per_a=0.005, stress_gpa=0.03, max_steps=200)
    strain: float = 0.004
    displacement_a: float = 0.008
    grid_strain: float = 0.02  # a relaxation with a larger strain is repeated on new grids


class Bands(NamedTuple):
    """Electronic states, by k-point and band."""

    gap_ev: float
    energies_ev: np.ndarray  # from the valence band maximum
    k_weights: np.ndarray
    weights: np.ndarray  # (k-points, bands, atoms, 3): on s, p and d orbitals
    band_top_mask: np.ndarray  # selects the states at the valence band maximum
    band_top_density: np.ndarray  # of those states, on a grid over the cell, in any unit


class Calculator(ABC):
    """Energies, forces and stresses for batches of structures that have the same atoms."""

    level: str
    precision = Precision()
    uses_symmetry = False  # true only if results transform exactly under symmetry operations

    @cached_property
    def recorder(self) -> EvaluationRecorder:
        return EvaluationRecorder()

    @cached_property
    def reference_energies_ev(self) -> dict[str, float]:
        """The cache of relaxed reference phases' energies per atom, by phase name."""
        return {}

    def evaluate_batch(
        self,
        numbers: np.ndarray,
        cells_a: np.ndarray,
        positions_a: np.ndarray,
        symmetries: Sequence[SymmetryOperations] | None = None,
    ) -> Evaluation:
        """Evaluate a batch. Exact `symmetries` speed up a calculator that `uses_symmetry`."""
        start_time = time.perf_counter()
        evaluation = self._evaluate_symmetric(numbers, cells_a, positions_a, symmetries)
        self.recorder.force_seconds += time.perf_counter() - start_time
        return evaluation

    def evaluate_crystals(self, crystals: Sequence[Crystal]) -> Evaluation:
        cells_a = np.array([crystal.cell_a for crystal in crystals])
        positions_a = np.array([crystal.positions_a for crystal in crystals])
        return self.evaluate_batch(crystals[0].numbers, cells_a, positions_a)

    def evaluate_with_gap(self, crystal: Crystal) -> tuple[Evaluation, float | None]:
        """Also return the band gap in eV, which is None for a level without electrons."""
        return self.evaluate_crystals([crystal]), None

    def fix_grids(self, crystal: Crystal) -> Calculator:
        """Return a calculator that keeps this crystal's grids, so that the energy is smooth."""
        return self

    def compute_extrapolation(self, crystal: Crystal) -> float | None:
        """Return the distance from the training data (above 1 is outside), or None if unknown."""
        return None

    def estimate_energy_error_ev(self, extrapolation: float) -> float | None:
        """Return the 90th percentile of the energy error per atom, or None if unknown."""
        return None

    def _evaluate_symmetric(
        self,
        numbers: np.ndarray,
        cells_a: np.ndarray,
        positions_a: np.ndarray,
        symmetries: Sequence[SymmetryOperations] | None,
    ) -> Evaluation:
        return self._evaluate_batch(numbers, cells_a, positions_a)

    @abstractmethod
    def _evaluate_batch(
        self, numbers: np.ndarray, cells_a: np.ndarray, positions_a: np.ndarray
    ) -> Evaluation: ...

    @abstractmethod
    def check_elements(self, numbers: np.ndarray) -> None:
        """Raise a BnoError if this level cannot treat one of the elements."""

    @abstractmethod
    def get_isolated_atoms_energy_ev(self, numbers: np.ndarray) -> float | None:
        """Return the sum of the isolated-atom energies, or None if they are unknown."""


class DftCalculator(Calculator):
    """A level with an electronic structure. Any calculation may raise NotConvergedError."""

    def get_isolated_atoms_energy_ev(self, numbers: np.ndarray) -> float:
        elements, counts = np.unique(numbers, return_counts=True)
        energies_ev = np.array([self._compute_atom_energy_ev(z) for z in elements.tolist()])
        for z, energy_ev in zip(elements, energies_ev[:, None], strict=True):
            evaluation = Evaluation(energy_ev, np.zeros((1, 1, 3)), np.zeros((1, 3, 3)))
            self._record_label(build_isolated_atom(z), evaluation)
        return float(counts @ energies_ev)

    def _record_label(self, crystal: Crystal, evaluation: Evaluation) -> None:
        self.recorder.labels.append((self.level, create_label(crystal, evaluation)))

    @abstractmethod
    def _compute_atom_energy_ev(self, atomic_number: int) -> float:
        """Compute the energy of the spherical, spin-polarized atom."""

    @abstractmethod
    def evaluate_with_gap(self, crystal: Crystal) -> tuple[Evaluation, float]: ...

    @abstractmethod
    def compute_bands(self, crystal: Crystal) -> Bands: ...

    @abstractmethod
    def compute_mbj_gap_ev(self, crystal: Crystal) -> float: ...


class SelfContainedCalculator(DftCalculator):
    """A program with built-in relaxation, elastic tensor and force constants."""

    @abstractmethod
    def relax_structure(self, crystal: Crystal, *, reference: bool) -> RelaxationResult:
        """Relax at zero pressure. With `reference`, only the energy must converge."""

    @abstractmethod
    def compute_elasticity(self, crystal: Crystal) -> tuple[np.ndarray, np.ndarray]:
        """Return the relaxed-ion tensor (GPa, Voigt order) and the force constants."""

    @abstractmethod
    def compute_force_constants(self, supercell: Crystal) -> np.ndarray:
        """Return force constants in eV/Å², with shape (atoms, atoms, 3, 3)."""


def compute_cohesive_energy_ev(
    isolated_atoms_energy_ev: float | None, atom_count: int, energy_ev: float
) -> float | None:
    """Return the cohesive energy per atom. `energy_ev` is the crystal's energy per atom."""
    if isolated_atoms_energy_ev is None:
        return None
    return isolated_atoms_energy_ev / atom_count - energy_ev


def build_isolated_atom(atomic_number: int) -> Crystal:
    return Crystal(np.array([atomic_number]), ATOM_BOX_A * np.eye(3), np.zeros((1, 3)))


def create_label(crystal: Crystal, evaluation: Evaluation) -> Label:
    return Label(
        structure=crystal.as_dict(),
        energy_ev_per_cell=evaluation.energies_ev[0],
        forces_ev_per_a=evaluation.forces_ev_per_a[0].tolist(),
        stress_ev_per_a3=evaluation.stresses_ev_per_a3[0].tolist(),
    )
