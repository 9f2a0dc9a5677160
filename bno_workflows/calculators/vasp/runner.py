"""Run VASP in a directory that is named by a hash of the input.

An interrupted run can therefore resume, and workers share atoms and reference phases.
"""

import shutil
import warnings
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols
from monty.os.path import zpath
from monty.tempfile import ScratchDir
from pymatgen.io.vasp import Incar

from bno_workflows.calculators.vasp import inputs
from bno_workflows.config.settings import VaspSettings, VaspStep
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import BnoError, NotConvergedError, SetupError
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.io import read_structures
from bno_workflows.structure.validation import satisfies_min_distances
from bno_workflows.utils.file_lock import acquire_lock
from bno_workflows.utils.hashing import compute_hash
from bno_workflows.utils.process_watchdog import wrap_with_watchdog
from bno_workflows.utils.resources import remove_thread_limits

# custodian may change other tags to fix a run. Changing one of these changes the calculation.
_DEFINING_TAGS = ("ENCUT", "GGA", "METAGGA", "ISIF", "LPARD")
# Not linear response, or steps that exchange a WAVECAR, whose format depends on the executable.
_GAMMA_BUILD_STEPS = ("atom", "static", "relax", "reference", "elastic")


def check_atomate2_installed() -> None:
    try:
        import atomate2.vasp.jobs.base  # noqa: F401
    except ImportError as error:
        raise SetupError(
            f'VASP needs `pip install ".[vasp]"` in the source directory ({error}).'
        ) from error


def run_vasp(
    settings: VaspSettings,
    environment: WorkerEnvironment,
    step: VaspStep,
    crystal: Crystal,
    incar_overrides: inputs.Tags | None = None,
    wavecar_directory: Path | None = None,
) -> Path:
    """Return the directory of the finished run. The atoms must be grouped by element."""
    tags = inputs.build_incar_tags(settings, step, incar_overrides or {})
    elements = list(dict.fromkeys(chemical_symbols[z] for z in crystal.numbers))
    symbols = inputs.get_potcar_symbols(settings, elements)
    geometry = [(array.round(8) + 0.0).tolist() for array in (crystal.cell_a, crystal.positions_a)]
    identity = [tags, settings.potcar_set, symbols, crystal.numbers.tolist(), geometry]
    name = f"{crystal.formula}-{step}-{compute_hash([*identity, str(wavecar_directory)])[:16]}"
    directory = environment.work_directory / "vasp" / name
    directory.parent.mkdir(parents=True, exist_ok=True)
    with acquire_lock(directory.with_name(f".{name}.lock")):
        if (directory / "finished").exists():
            return directory
        if step in inputs.RELAXATION_STEPS:
            crystal = _read_restart_structure(directory, crystal)
        command = _select_command(environment, step, tags, crystal)
        check_atomate2_installed()
        from bno_workflows.calculators.vasp.custodian_run import create_input_generator, run_maker

        inputs.load_potcars(settings, environment, elements)
        parallel_tags = inputs.get_parallel_tags(environment, step)
        generator = create_input_generator(tags | parallel_tags, settings.potcar_set, symbols)
        scratch_directory = environment.create_scratch_directory()
        _reset_run_directory(directory, scratch_directory)
        if wavecar_directory:
            for wavecar in wavecar_directory.glob("WAVECAR*"):
                shutil.copy(wavecar, directory)
        with (
            chdir(directory),  # atomate2 runs only in the current directory
            inputs.use_potcar_directory(environment),
            warnings.catch_warnings(action="ignore"),
        ):
            run_maker(step, generator, crystal, command, scratch_directory)
        _check_defining_tags(directory, step, tags)
        if wavecar_directory:
            for wavecar in directory.glob("WAVECAR*"):
                wavecar.unlink()
        (directory / "finished").touch()
    return directory


def _select_command(
    environment: WorkerEnvironment, step: VaspStep, tags: inputs.Tags, crystal: Crystal
) -> list[str]:
    reciprocal_lengths_per_a = 2 * np.pi * np.linalg.norm(np.linalg.inv(crystal.cell_a), axis=0)
    is_gamma_only = reciprocal_lengths_per_a.max() < tags.get("KSPACING", 0)
    if environment.gamma_vasp_cmd and is_gamma_only and step in _GAMMA_BUILD_STEPS:
        command = environment.get_command("gamma_vasp_cmd")
    else:
        command = environment.get_command("vasp_cmd")
    return wrap_with_watchdog(remove_thread_limits(command))


def _read_restart_structure(directory: Path, crystal: Crystal) -> Crystal:
    """Return the last valid geometry of an interrupted relaxation, or else `crystal`."""
    for name in f"{ScratchDir.SCR_LINK}/CONTCAR", "CONTCAR", "CONTCAR.gz", "POSCAR", "POSCAR.gz":
        with suppress(OSError, BnoError):
            (restart,) = read_structures(directory / name)
            has_same_atoms = np.array_equal(restart.numbers, crystal.numbers)
            if has_same_atoms and satisfies_min_distances(restart):
                return restart
    return crystal


def _reset_run_directory(directory: Path, scratch_directory: Path | None) -> None:
    abandoned_scratch = (directory / ScratchDir.SCR_LINK).resolve()
    if abandoned_scratch.parent == scratch_directory:
        shutil.rmtree(abandoned_scratch, ignore_errors=True)
    if directory.exists():
        backup = directory.with_name(f"{directory.name}.failed")
        shutil.rmtree(backup, ignore_errors=True)
        directory.rename(backup)
    directory.mkdir()


def _check_defining_tags(directory: Path, step: VaspStep, tags: inputs.Tags) -> None:
    actual, expected = Incar.from_file(zpath(directory / "INCAR")), Incar(tags)
    names = list(_DEFINING_TAGS)
    if step not in inputs.RELAXATION_STEPS:
        names.append("IBRION")
    if step == "atom":
        names.append("ISYM")
    for name in names:
        if str(actual.get(name)).lower() != str(expected.get(name)).lower():
            raise NotConvergedError(
                f"The run in {directory} finished only after custodian changed {name} from "
                f"{expected.get(name)} to {actual.get(name)}."
            )
