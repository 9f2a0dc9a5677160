"""Reader for finished VASP runs: relaxations, static runs, IBRION = 6 and isolated atoms."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bno_workflows.calculators.base import compute_cohesive_energy_ev
from bno_workflows.calculators.vasp import outputs
from bno_workflows.config.settings import Settings
from bno_workflows.errors import BnoError
from bno_workflows.ingest.columns import build_result
from bno_workflows.properties.elastic import get_tensor_if_ions_stable
from bno_workflows.properties.pipeline import add_elastic_tensor
from bno_workflows.schemas.results import Result
from bno_workflows.structure.validation import convert_structure, is_isolated_atom

# An energy is second order in the residual stress, and an elastic tensor is first order.
MAX_ENERGY_STRESS_GPA = 2.0
MAX_TENSOR_STRESS_GPA = 1.0
MAX_RESIDUAL_FORCE_EV_PER_A = 0.2
FINITE_DIFFERENCE_IBRIONS = (5, 6)
DFPT_IBRIONS = (7, 8)


def read_vasp_directories(
    directories: Sequence[Path], level: str, settings: Settings
) -> list[tuple[str, Result]]:
    """Return a result for each crystal. Isolated-atom runs supply the cohesive energies."""
    runs = {directory: outputs.VaspRun(directory / "vasprun.xml") for directory in directories}
    run_levels = {run.get_validated_level(): directory for directory, run in runs.items()}
    if len(run_levels) > 1:
        listing = "; ".join(f"{directory} is {name}" for name, directory in run_levels.items())
        raise BnoError(f"The runs are of different levels ({listing}). Import them separately.")
    atom_runs = [run for run in runs.values() if is_isolated_atom(run.crystal.to_ase())]
    atom_energies_ev = {int(run.crystal.numbers[0]): run.energy_ev for run in atom_runs}
    return [
        (directory.resolve().name, _build_run_result(run, atom_energies_ev, level, settings))
        for directory, run in runs.items()
        if run not in atom_runs
    ]


def _build_run_result(
    run: outputs.VaspRun, atom_energies_ev: Mapping[int, float], level: str, settings: Settings
) -> Result:
    directory = run.path.parent
    ibrion = run.xml.parameters["IBRION"]
    has_tensor = ibrion in FINITE_DIFFERENCE_IBRIONS
    if ibrion in DFPT_IBRIONS:
        raise BnoError(f"{directory} is a DFPT run (IBRION = {ibrion}). Import its relaxation.")
    if not (has_tensor or run.xml.converged_ionic):
        raise BnoError(f"The ionic relaxation in {directory} did not converge.")
    if pressure_kbar := run.xml.parameters.get("PSTRESS"):
        raise BnoError(f"{directory} has PSTRESS = {pressure_kbar:g}; properties need 0 pressure.")
    ionic_step = run.xml.ionic_steps[0 if has_tensor else -1]
    _validate_equilibrium(
        directory, ionic_step, MAX_TENSOR_STRESS_GPA if has_tensor else MAX_ENERGY_STRESS_GPA
    )
    crystal = convert_structure(ionic_step["structure"])
    # VASP 5 mislabels the energies of an ionic step, but not those of its electronic steps.
    energy_ev = float(ionic_step["electronic_steps"][-1]["e_0_energy"]) / len(crystal)
    energies: dict[str, float | None] = {"energy_ev": energy_ev}
    atomic_numbers = crystal.numbers.tolist()
    if set(atomic_numbers) <= set(atom_energies_ev):
        energies["cohesive_energy_ev"] = compute_cohesive_energy_ev(
            sum(atom_energies_ev[z] for z in atomic_numbers), len(crystal), energy_ev
        )
    result = build_result({}, crystal, level, ()).model_copy(update=energies)
    if not has_tensor:
        return result
    run.check_all_steps_converged()
    tensor_gpa = outputs.read_elastic_tensor_gpa(directory / "OUTCAR")
    force_constants = outputs.read_force_constants(run.path)
    return add_elastic_tensor(
        result, get_tensor_if_ions_stable(tensor_gpa, force_constants), settings
    )


def _validate_equilibrium(
    directory: Path, ionic_step: Mapping[str, Any], max_stress_gpa: float
) -> None:
    # A run with ISIF = 0 has no stress.
    stress_gpa = outputs.GPA_PER_KBAR * np.abs(ionic_step.get("stress", 0)).max()
    force_ev_per_a = np.linalg.norm(ionic_step["forces"], axis=1).max()
    if not (stress_gpa <= max_stress_gpa and force_ev_per_a <= MAX_RESIDUAL_FORCE_EV_PER_A):
        raise BnoError(
            f"The structure in {directory} is under load, not relaxed: the stress is "
            f"{stress_gpa:.1f} GPa (maximum {max_stress_gpa:g}) and the largest force is "
            f"{force_ev_per_a:.2f} eV/Å (maximum {MAX_RESIDUAL_FORCE_EV_PER_A:g})."
        )
