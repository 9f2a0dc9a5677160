"""Measure the held-out errors of a potential and calibrate its error estimate."""

from dataclasses import replace

import numpy as np
from ase.units import GPa
from scipy.optimize import linprog

from bno_workflows.composition.formula import format_formula
from bno_workflows.potential.model import Potential
from bno_workflows.schemas.training import FrameErrors
from bno_workflows.training.dataset import Frame, LabelSet

ERROR_QUANTILE = 0.9
MIN_CALIBRATION_FRAME_COUNT = 20


def compute_frame_errors(potential: Potential, labels: LabelSet) -> list[FrameErrors]:
    return [
        _evaluate_frame(potential, frame, labels.compute_binding_energy_ev(frame))
        for frame in labels.frames
    ]


def calibrate_potential(potential: Potential, held_out: LabelSet) -> Potential:
    """Return `potential` with `ERROR_QUANTILE` of the energy error fitted against extrapolation."""
    errors = compute_frame_errors(potential, held_out)
    count = len(errors)
    if count < MIN_CALIBRATION_FRAME_COUNT:
        return potential
    # Quantile regression with non-negative coefficients.
    design_matrix = np.array([(1, error.extrapolation**2) for error in errors])
    curve = linprog(
        np.r_[0, 0, np.full(count, ERROR_QUANTILE), np.full(count, 1 - ERROR_QUANTILE)],
        A_eq=np.hstack([design_matrix, np.eye(count), -np.eye(count)]),
        b_eq=[abs(error.energy_ev) for error in errors],
    ).x[:2]
    return replace(potential, error_curve_ev=curve)


def _evaluate_frame(potential: Potential, frame: Frame, binding_energy_ev: float) -> FrameErrors:
    numbers, cell_a, positions_a = frame.numbers, frame.cell_a, frame.positions_a
    energies, forces, stresses = potential.evaluate_batch(numbers, cell_a[None], positions_a[None])
    predicted_binding_ev = (
        energies[0] - potential.atom_energies_ev[potential.get_species_indices(numbers)].sum()
    )
    stress_errors = stresses[0] + frame.virial_ev / abs(np.linalg.det(cell_a))
    extrapolation = potential.compute_extrapolation(numbers, cell_a, positions_a)
    return FrameErrors(
        formula=format_formula(numbers.tolist()),
        energy_ev=(predicted_binding_ev - binding_energy_ev) / len(numbers),
        force_ev_per_a=np.abs(forces[0] - frame.forces_ev_per_a).mean(),
        stress_gpa=np.abs(stress_errors[np.triu_indices(3)]).mean() / GPa,
        extrapolation=extrapolation,
        estimate_ev=potential.estimate_energy_error_ev(extrapolation),
    )
