"""Check a potential's result at the verification level."""

import numpy as np
from ase.units import GPa

from bno_workflows.calculators.base import Calculator, DftCalculator, compute_cohesive_energy_ev
from bno_workflows.errors import NotConvergedError
from bno_workflows.properties.electronic import compute_electronic_structure
from bno_workflows.properties.finite_differences import symmetrize_crystal
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.verification import ElectronicStructure, SinglePointCheck
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import get_primitive_cell


def get_starting_cell(result: Result) -> Crystal:
    """Return the symmetrized primitive cell, for which DFT is fastest."""
    assert result.structure is not None
    return symmetrize_crystal(get_primitive_cell(Crystal.from_dict(result.structure))).reduce_cell()


def compute_result_electronic_structure(
    calculator: Calculator, result: Result
) -> ElectronicStructure | None:
    """Return None for a level without electrons, or for an unconverged calculation."""
    if not (isinstance(calculator, DftCalculator) and result.converged and result.structure):
        return None
    try:
        return compute_electronic_structure(calculator, Crystal.from_dict(result.structure))
    except NotConvergedError:
        return None


def run_single_point(calculator: Calculator, result: Result) -> SinglePointCheck:
    """Evaluate the result's geometry without relaxing it."""
    crystal = get_starting_cell(result)
    try:
        evaluation, gap_ev = calculator.evaluate_with_gap(crystal)
    except NotConvergedError:
        return SinglePointCheck(converged=False)
    energy_ev = evaluation.energies_ev[0] / len(crystal)
    atoms_ev = calculator.get_isolated_atoms_energy_ev(crystal.numbers)
    return SinglePointCheck(
        converged=True,
        energy_ev=energy_ev,
        cohesive_energy_ev=compute_cohesive_energy_ev(atoms_ev, len(crystal), energy_ev),
        largest_force_ev_per_a=np.linalg.norm(evaluation.forces_ev_per_a[0], axis=1).max(),
        largest_stress_gpa=np.abs(np.linalg.eigvalsh(evaluation.stresses_ev_per_a3[0])).max() / GPa,
        gap_ev=gap_ev,
    )
