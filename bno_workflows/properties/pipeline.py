"""The three steps from a structure to a full result: relax, elastic, phonon."""

from functools import partial
from typing import Any

import numpy as np

from bno_workflows.calculators.base import (
    Calculator,
    DftCalculator,
    RelaxationResult,
    compute_cohesive_energy_ev,
)
from bno_workflows.calculators.relaxation import is_physical, relax_structure
from bno_workflows.composition.formula import reduce_formula
from bno_workflows.config.settings import Settings
from bno_workflows.errors import NotConvergedError
from bno_workflows.properties import mechanics
from bno_workflows.properties.elastic import compute_elastic_tensor_gpa, is_positive_definite
from bno_workflows.properties.finite_differences import symmetrize_crystal
from bno_workflows.properties.formation_energy import compute_energy_above_references_ev
from bno_workflows.properties.screening import apply_discovery_criteria, explain_missing_hardness
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.search import FILE_ORIGIN, Candidate
from bno_workflows.structure import geometry
from bno_workflows.structure.crystal import Crystal

MAX_REGRID_COUNT = 8


def create_empty_result(calculator: Calculator, formula: str, settings: Settings) -> Result:
    result = Result(
        formula=formula, reduced_formula=reduce_formula(formula), level=calculator.level
    )
    return apply_discovery_criteria(result, settings.discovery)


def run_relaxation(
    calculator: Calculator, crystal: Crystal, settings: Settings, *, require_references: bool = True
) -> Result:
    """Relax at zero pressure. Only a converged structure gets properties."""
    result = create_empty_result(calculator, crystal.formula, settings)
    try:
        relaxed = _relax_with_regridding(calculator, crystal)
    except NotConvergedError:
        return _update_result(result, settings, structure=crystal.as_dict())
    if not is_physical(calculator, relaxed):
        return result
    crystal, energy_ev = relaxed.crystal.reduce_cell(), relaxed.enthalpy_ev
    extrapolation, energy_error_ev = calculator.compute_extrapolation(crystal), None
    if extrapolation is not None:
        energy_error_ev = calculator.estimate_energy_error_ev(extrapolation)
    result = _update_result(
        result,
        settings,
        structure=crystal.as_dict(),
        converged=relaxed.converged,
        extrapolation=extrapolation,
        energy_error_ev=energy_error_ev,
    )
    if not relaxed.converged:
        return result
    isolated_atoms_ev = calculator.get_isolated_atoms_energy_ev(crystal.numbers)
    compute_energy_above_ev = partial(
        compute_energy_above_references_ev,
        calculator,
        crystal.numbers,
        energy_ev,
        required=require_references,
    )
    return _update_result(
        result,
        settings,
        **geometry.describe_geometry(crystal),
        energy_ev=energy_ev,
        cohesive_energy_ev=compute_cohesive_energy_ev(isolated_atoms_ev, len(crystal), energy_ev),
        formation_energy_ev=compute_energy_above_ev(layered=False),
        energy_above_hull_ev=compute_energy_above_ev(layered=True),
    )


def _relax_with_regridding(calculator: Calculator, crystal: Crystal) -> RelaxationResult:
    """Relax; with DFT, repeat on new plane-wave grids until the cell stops changing."""
    has_grids = isinstance(calculator, DftCalculator)
    for _ in range(MAX_REGRID_COUNT):
        crystal = (symmetrize_crystal(crystal) if has_grids else crystal).reduce_cell()
        relaxed = relax_structure(calculator, crystal)
        strain = crystal.get_max_strain_to(relaxed.crystal)
        if not (has_grids and relaxed.converged and strain > calculator.precision.grid_strain):
            return relaxed
        crystal = relaxed.crystal
    return relaxed._replace(converged=False)


def relax_candidate(
    calculator: Calculator,
    candidate: Candidate,
    search_level: str,
    search_pressure_gpa: float | None,
    settings: Settings,
    *,
    require_references: bool = True,
) -> Result:
    return _update_result(
        run_relaxation(
            calculator,
            Crystal.from_dict(candidate.structure),
            settings,
            require_references=require_references,
        ),
        settings,
        search_level=search_level,
        search_pressure_gpa=search_pressure_gpa,
        search_enthalpy_ev=None if candidate.origin == FILE_ORIGIN else candidate.enthalpy_ev,
    )


def add_elasticity(calculator: Calculator, result: Result, settings: Settings) -> Result:
    if not result.converged:
        return result
    try:
        tensor_gpa = compute_elastic_tensor_gpa(calculator, _get_primitive_cell(result))
    except NotConvergedError:
        return _update_result(result, settings, converged=False)
    return add_elastic_tensor(result, tensor_gpa, settings)


def add_elastic_tensor(result: Result, tensor_gpa: np.ndarray | None, settings: Settings) -> Result:
    """Add a tensor in the frame of `result.structure`; None means ions not at a minimum."""
    if tensor_gpa is None:
        return _update_result(result, settings, elastically_stable=False)
    is_stable = is_positive_definite(tensor_gpa)
    result = _update_result(
        result, settings, elastically_stable=is_stable, elastic_tensor_gpa=tensor_gpa.tolist()
    )
    if not is_stable:
        return result
    bulk_gpa, shear_gpa, anisotropy = mechanics.compute_hill_moduli(tensor_gpa)
    result = _update_result(
        result,
        settings,
        bulk_modulus_gpa=bulk_gpa,
        shear_modulus_gpa=shear_gpa,
        youngs_modulus_gpa=mechanics.compute_youngs_modulus_gpa(bulk_gpa, shear_gpa),
        poisson_ratio=mechanics.compute_poisson_ratio(bulk_gpa, shear_gpa),
        universal_anisotropy=anisotropy,
    )
    if explain_missing_hardness(result):
        return result
    assert result.density_per_a3 is not None
    return _update_result(
        result,
        settings,
        hardness_gpa=mechanics.compute_chen_hardness_gpa(bulk_gpa, shear_gpa),
        fracture_toughness_mpa_sqrt_m=mechanics.compute_fracture_toughness_mpa_sqrt_m(
            bulk_gpa, shear_gpa, result.density_per_a3
        ),
    )


def add_phonons(calculator: Calculator, result: Result, settings: Settings) -> Result:
    is_enabled = {"stable": result.elastically_stable, "finalists": result.finalist, "none": False}
    if not is_enabled[settings.properties.phonons]:
        return result
    from bno_workflows.properties.phonons import compute_phonon_spectrum  # phonopy is slow to load

    supercell_a = settings.properties.phonon_cell_a
    try:
        spectrum = compute_phonon_spectrum(calculator, _get_primitive_cell(result), supercell_a)
    except NotConvergedError:
        return _update_result(result, settings, converged=False)
    return _update_result(
        result,
        settings,
        dynamically_stable=spectrum.stable,
        lowest_frequency_thz=spectrum.lowest_frequency_thz,
        phonon_dos=spectrum.dos,
    )


def _get_primitive_cell(result: Result) -> Crystal:
    assert result.structure is not None
    return geometry.get_primitive_cell(Crystal.from_dict(result.structure))


def _update_result(result: Result, settings: Settings, **values: Any) -> Result:
    return apply_discovery_criteria(result.model_copy(update=values), settings.discovery)
