"""Relax cell and ions of many structures at once, by BFGS from a model Hessian."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ase.units import GPa
from numba import njit

from bno_workflows.calculators.base import (
    Calculator,
    Precision,
    RelaxationResult,
    SelfContainedCalculator,
    Tolerance,
    compute_cohesive_energy_ev,
)
from bno_workflows.calculators.model_hessian import build_model_hessian
from bno_workflows.structure.crystal import VOIGT_STRAINS, Crystal
from bno_workflows.structure.symmetry import SymmetryOperations
from bno_workflows.structure.validation import (
    is_cell_valid,
    satisfies_min_distances,
)

MAX_STEP_A = 0.3
LENGTH_PER_STRAIN_A = 4.0  # scales strains to displacements, so that one trust radius limits both
HESSIAN_RESET_DISTANCE_A = 0.8  # beyond this, bonds have changed and the Hessian is outdated
MAX_ENTHALPY_INCREASE_EV = 5e-4  # per atom; well above single-precision noise
DISPLACEMENT_REGULARIZATION_EV_PER_A2 = 0.4
STRAIN_REGULARIZATION_GPA = 8.0
MIN_STEPS_BEFORE_TERMINATION = 3
PREDICTED_DECREASE_FACTOR = 3.0
SAFETY_MARGIN_DECAY_STEPS = 14.0  # the margin covers bond changes that BFGS cannot predict
MAX_COHESIVE_ENERGY_EV = 10.0  # per atom; the largest known, tungsten's, is 8.9
COARSE = Tolerance(force_ev_per_a=0.04, stress_gpa=0.4, max_steps=60)
TIGHT = Precision().relaxation


class EarlyTermination(NamedTuple):
    """When to stop a relaxation early, as unconverged. All values are per atom."""

    max_enthalpy_ev: float  # stop if it is unlikely to get below this enthalpy,
    lowest_enthalpy_ev: float  # or within `window_ev` of this one and of the batch's lowest
    window_ev: float
    safety_margins_ev: np.ndarray  # by structure, the possible decrease beyond BFGS's prediction


def relax_structure(
    calculator: Calculator, crystal: Crystal, *, reference: bool = False
) -> RelaxationResult:
    """Relax at zero pressure, to the calculator's precision."""
    if isinstance(calculator, SelfContainedCalculator):
        return calculator.relax_structure(crystal, reference=reference)
    tolerance = calculator.precision.reference if reference else calculator.precision.relaxation
    return relax_batch(calculator.fix_grids(crystal), [crystal], 0, tolerance)[0]


def relax_batch(
    calculator: Calculator,
    crystals: Sequence[Crystal],
    pressure_gpa: float = 0.0,
    tolerance: Tolerance = TIGHT,
    *,
    symmetries: Sequence[SymmetryOperations] | None = None,
    early_termination: EarlyTermination | None = None,
) -> list[RelaxationResult]:
    """Relax structures that have the same atoms in the same order. Symmetry is not broken."""
    if not crystals:
        return []
    batch = _BfgsBatch(crystals)
    numbers = crystals[0].numbers
    enthalpies = np.full(len(crystals), np.inf)
    converged = np.zeros(len(crystals), bool)
    active = np.arange(len(crystals))
    for step in range(tolerance.max_steps):
        deformations, cells, positions = batch.get_geometry(active, batch.steps[active])
        valid = is_cell_valid(numbers, cells)
        active, deformations, cells = active[valid], deformations[valid], cells[valid]
        if not len(active):
            break
        active_symmetries = [symmetries[index] for index in active] if symmetries else None
        evaluation = calculator.evaluate_batch(numbers, cells, positions[valid], active_symmetries)
        volumes = np.abs(np.linalg.det(cells))
        trial = (evaluation.energies_ev + pressure_gpa * GPa * volumes) / len(numbers)
        forces = evaluation.forces_ev_per_a
        stresses = evaluation.stresses_ev_per_a3 + pressure_gpa * GPa * np.eye(3)
        accepted = trial < enthalpies[active] + MAX_ENTHALPY_INCREASE_EV
        enthalpies[active[accepted]] = trial[accepted]
        converged[active] = (
            accepted
            & ((forces**2).sum(2).max(1) < tolerance.force_ev_per_a**2)
            & (np.abs(stresses).max((1, 2)) < tolerance.stress_gpa * GPa)
        )
        finite = np.isfinite(trial + forces.sum((1, 2)) + stresses.sum((1, 2)))
        virials = stresses * volumes[:, None, None]
        batch.update_steps(active, accepted, _compute_gradients(deformations, forces, virials))
        active = active[finite & ~converged[active]]
        if early_termination and step >= MIN_STEPS_BEFORE_TERMINATION:
            lowest_ev = min(early_termination.lowest_enthalpy_ev, enthalpies.min())
            remaining_ev = (
                PREDICTED_DECREASE_FACTOR * batch.predicted_decreases_ev[active] / len(numbers)
            )
            remaining_ev += early_termination.safety_margins_ev[active] * np.exp(
                -step / SAFETY_MARGIN_DECAY_STEPS
            )
            threshold_ev = min(
                early_termination.max_enthalpy_ev, lowest_ev + early_termination.window_ev
            )
            active = active[enthalpies[active] - remaining_ev < threshold_ev]
        for index in active[batch.get_max_displacements_a(active) > HESSIAN_RESET_DISTANCE_A]:
            batch.restart_relaxation(index)

    _, cells, positions = batch.get_geometry(np.arange(len(crystals)), 0.0)
    outcomes = zip(enthalpies.tolist(), converged.tolist(), strict=True)
    return [
        RelaxationResult(Crystal(numbers, cells[index], positions[index]), *outcome)
        for index, outcome in enumerate(outcomes)
    ]


def _compute_gradients(
    deformations: np.ndarray, forces: np.ndarray, virials: np.ndarray
) -> np.ndarray:
    displacement_gradients = -(forces @ deformations).reshape(len(forces), -1)
    strain_gradients = (
        np.linalg.solve(deformations, virials).reshape(-1, 9) @ VOIGT_STRAINS.reshape(6, 9).T
    )
    return np.hstack([displacement_gradients, strain_gradients])


class _BfgsBatch:
    """BFGS state. Coordinates are atomic displacements and six strains, from a start geometry."""

    def __init__(self, crystals: Sequence[Crystal]) -> None:
        self.numbers = crystals[0].numbers
        self.cells = np.array([crystal.cell_a for crystal in crystals], float)
        self.positions = np.array([crystal.positions_a for crystal in crystals], float)
        count = len(crystals)
        size = 3 * len(self.numbers) + 6
        self.scales = np.r_[np.ones(size - 6), np.full(6, LENGTH_PER_STRAIN_A)]
        self.coordinates, self.gradients, self.steps = np.zeros((3, count, size))
        self.inverse_hessians = np.empty((count, size, size))
        self.trust_radii_a = np.full(count, MAX_STEP_A)
        self.predicted_decreases_ev = np.zeros(count)
        for index in range(count):
            self.restart_relaxation(index)

    def get_geometry(
        self, indices: np.ndarray, steps: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        coordinates = self.coordinates[indices] + steps
        strains = coordinates[:, -6:] @ VOIGT_STRAINS.reshape(6, 9)
        deformations = np.eye(3) + strains.reshape(-1, 3, 3)
        displaced = self.positions[indices] + coordinates[:, :-6].reshape(-1, len(self.numbers), 3)
        return deformations, self.cells[indices] @ deformations, displaced @ deformations

    def get_max_displacements_a(self, indices: np.ndarray) -> np.ndarray:
        return np.abs(self.coordinates[indices] * self.scales).max(1)

    def restart_relaxation(self, index: int) -> None:
        """Restart from the current geometry, with a new model Hessian and a zero step."""
        _, cells, positions = self.get_geometry(np.array([index]), 0.0)
        self.cells[index], self.positions[index] = cells[0], positions[0]
        self.coordinates[index] = self.steps[index] = 0
        regularization = np.full(len(self.scales), DISPLACEMENT_REGULARIZATION_EV_PER_A2)
        regularization[-6:] = STRAIN_REGULARIZATION_GPA * GPa * abs(np.linalg.det(cells[0]))
        hessian = build_model_hessian(self.numbers, cells[0], positions[0]) + np.diag(
            regularization
        )
        self.inverse_hessians[index] = np.linalg.inv(hessian)

    def update_steps(
        self, indices: np.ndarray, accepted: np.ndarray, gradients: np.ndarray
    ) -> None:
        """Update the state with the gradients at the trial points, and compute the next steps."""
        _update_inverse_hessians(
            self.inverse_hessians, indices, self.steps[indices], gradients - self.gradients[indices]
        )
        advanced, rejected = indices[accepted], indices[~accepted]
        self.coordinates[advanced] += self.steps[advanced]
        self.gradients[advanced] = gradients[accepted]
        self.trust_radii_a[advanced] = np.minimum(1.5 * self.trust_radii_a[advanced], MAX_STEP_A)
        self.trust_radii_a[rejected] = 0.5 * np.abs(self.steps[rejected] * self.scales).max(1)
        for index in indices:
            self.steps[index] = -self.inverse_hessians[index] @ self.gradients[index]
        self.predicted_decreases_ev[indices] = -0.5 * (self.steps * self.gradients)[indices].sum(1)
        lengths_a = np.abs(self.steps[indices] * self.scales).max(1)
        self.steps[indices] *= np.minimum(1, self.trust_radii_a[indices] / (lengths_a + 1e-30))[
            :, None
        ]


@njit(cache=True)
def _update_inverse_hessians(
    inverses: np.ndarray, indices: np.ndarray, steps: np.ndarray, gradient_changes: np.ndarray
) -> None:
    size = steps.shape[1]
    for row in range(len(indices)):
        inverse, step, change = inverses[indices[row]], steps[row], gradient_changes[row]
        curvature = step @ change
        if curvature < 0:  # negative curvature: lengthen the steps
            inverse *= 1.3
        if not curvature > 1e-14:
            continue
        mapped = inverse @ change
        weight = (1 + (change @ mapped) / curvature) / curvature
        mapped /= curvature
        for i in range(size):
            for j in range(size):
                inverse[i, j] += (weight * step[i] - mapped[i]) * step[j] - step[i] * mapped[j]


def is_physical(calculator: Calculator, relaxed: RelaxationResult) -> bool:
    if not np.isfinite(relaxed.enthalpy_ev) or not satisfies_min_distances(relaxed.crystal):
        return False
    atoms_ev = calculator.get_isolated_atoms_energy_ev(relaxed.crystal.numbers)
    cohesive_ev = compute_cohesive_energy_ev(atoms_ev, len(relaxed.crystal), relaxed.enthalpy_ev)
    return cohesive_ev is None or cohesive_ev < MAX_COHESIVE_ENERGY_EV
