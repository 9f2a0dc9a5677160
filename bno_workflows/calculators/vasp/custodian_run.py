"""Run an atomate2 maker under custodian in the current directory. Needs the `vasp` extra."""

import shlex
from pathlib import Path
from typing import Any

from ase.data import atomic_numbers, ground_state_magnetic_moments
from atomate2.vasp.files import write_vasp_input_set
from atomate2.vasp.jobs.base import BaseVaspMaker
from atomate2.vasp.run import run_vasp
from atomate2.vasp.sets.base import VaspInputGenerator
from custodian.custodian import CustodianError, ErrorHandler, Validator
from custodian.utils import tracked_lru_cache
from custodian.vasp import handlers

from bno_workflows.calculators.vasp.inputs import RELAXATION_STEPS, Tags
from bno_workflows.calculators.vasp.outputs import VaspRun
from bno_workflows.config.settings import VaspStep
from bno_workflows.errors import BnoError, NotConvergedError, SetupError
from bno_workflows.structure.crystal import Crystal
from bno_workflows.utils.files import read_log_tail

POLL_INTERVAL_S = 0.2
MONITOR_INTERVAL_S = 300


class FixedGeometryErrorHandler(handlers.VaspErrorHandler):
    """Keeps POSCAR. After IBRION = 6, the CONTCAR that custodian would copy is displaced."""

    def correct(self, directory: str = "./") -> Any:
        poscar = Path(directory, "POSCAR")
        original = poscar.read_bytes()
        correction = super().correct(directory)
        poscar.write_bytes(original)
        return correction


class GroundStateUnconvergedHandler(handlers.UnconvergedErrorHandler):
    """For DFPT, where the base class counts all response iterations against NELM."""

    def check(self, directory: str = "./") -> bool:
        try:
            VaspRun(Path(directory, self.output_filename))
        except BnoError as error:
            return isinstance(error, NotConvergedError)
        return False


class PartialChargeValidator(Validator):
    def check(self, directory: str = "./") -> bool:
        return not Path(directory, "PARCHG").exists()


def create_input_generator(
    tags: Tags, potcar_set: str, potcar_symbols: dict[str, str]
) -> VaspInputGenerator:
    if tags.get("ISPIN") == 2:
        moments = {
            element: ground_state_magnetic_moments[atomic_numbers[element]]
            for element in potcar_symbols
        }
        tags = {"MAGMOM": moments} | tags
    return VaspInputGenerator(
        config_dict={"INCAR": {}, "POTCAR": potcar_symbols, "POTCAR_FUNCTIONAL": potcar_set},
        user_incar_settings=tags,
        sort_structure=False,
        auto_ismear=False,
    )


def run_maker(
    step: VaspStep,
    generator: VaspInputGenerator,
    crystal: Crystal,
    command: list[str],
    scratch_directory: Path | None,
) -> None:
    tracked_lru_cache.tracked_cache_clear()  # it would return the previous run's parsed files
    # A site's atomate2.yaml must not change the level.
    write_options: dict[str, Any] = {"apply_incar_updates": False}
    run_options: dict[str, Any] = {
        "vasp_cmd": shlex.join(command),
        "scratch_dir": scratch_directory,
        "handlers": _create_handlers(step),
        "vasp_job_kwargs": {"auto_gamma": False},
        "custodian_kwargs": {
            "polling_time_step": POLL_INTERVAL_S,
            "monitor_freq": int(MONITOR_INTERVAL_S / POLL_INTERVAL_S),
        },
    }
    try:
        if step == "band_top":  # VASP stops once PARCHG is written, with no result to parse
            write_vasp_input_set(crystal.to_pymatgen(), generator, **write_options)
            run_vasp(**run_options, validators=[PartialChargeValidator()])
            return
        maker: Any = BaseVaspMaker(
            name=step,
            input_set_generator=generator,
            write_input_set_kwargs=write_options,
            run_vasp_kwargs=run_options,
            task_document_kwargs={"parse_dos": False, "parse_bandstructure": False},
            stop_children_kwargs={"handle_unsuccessful": False},  # VaspRun checks convergence
        )
        maker.make.original(maker, crystal.to_pymatgen())
    except Exception as error:  # a run that custodian abandons silently fails in the parser
        is_parser_error = not isinstance(error, CustodianError) and step != "band_top"
        if diagnosis := _diagnose_failure(Path.cwd(), error, is_parser_error):
            raise diagnosis from error


def _create_handlers(step: VaspStep) -> list[ErrorHandler]:
    """Return atomate2's handlers, except those that change the level or misread this step."""
    selected: list[ErrorHandler] = [
        handlers.VaspErrorHandler() if step in RELAXATION_STEPS else FixedGeometryErrorHandler(),
        handlers.StdErrHandler(),
    ]
    if step == "band_top":
        return selected
    selected += [handlers.FrozenJobErrorHandler(), handlers.NonConvergingErrorHandler()]
    if step in RELAXATION_STEPS:
        selected.append(handlers.PotimErrorHandler())
    if step == "phonon":
        selected.append(GroundStateUnconvergedHandler())
    elif step != "reference":  # molecular crystals keep drifting after their energy has converged
        selected.append(handlers.UnconvergedErrorHandler())
    if step not in ("mbj", "atom"):
        selected.append(handlers.PositiveEnergyErrorHandler())
    return selected


def _diagnose_failure(directory: Path, error: Exception, is_parser_error: bool) -> BnoError | None:
    """Return None if the run is valid and only atomate2's task document has failed."""
    output = read_log_tail(directory / "std_err.txt") or read_log_tail(directory / "vasp.out")
    output = output or "none"
    if not any(directory.glob("OUTCAR*")):
        return SetupError(f"vasp_cmd started no VASP in {directory}. Output: {output}")
    try:
        if not VaspRun(directory / "vasprun.xml").xml.converged_ionic:
            return NotConvergedError(f"The ionic relaxation in {directory} did not converge.")
        if is_parser_error:
            return None
    except NotConvergedError as convergence_error:
        return convergence_error
    except BnoError:
        pass
    message = getattr(error, "message", error)
    return BnoError(f"VASP failed in {directory}: {message}. Output: {output}")
