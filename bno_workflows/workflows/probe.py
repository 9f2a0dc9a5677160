"""The Firetask that `bno check` runs through a job script, to inspect a worker's environment."""

import json
import tempfile
from collections.abc import Callable
from typing import ClassVar

from fireworks import FiretaskBase, FWAction, explicit_serialize

from bno_workflows import __version__
from bno_workflows.config.settings import Settings, VaspSettings
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import BnoError
from bno_workflows.schemas.status import SetupCheck
from bno_workflows.store.collections import Document


def run_check(subject: str, check: Callable[[], str]) -> SetupCheck:
    """Call `check`, which returns a message on success and raises on failure."""
    try:
        return SetupCheck(subject=subject, ok=True, message=check())
    except (BnoError, OSError) as error:
        return SetupCheck(subject=subject, ok=False, message=str(error))


@explicit_serialize
class ProbeTask(FiretaskBase):
    required_params: ClassVar[list[str]] = ["settings", "release", "dft"]

    def run_task(self, fw_spec: Document) -> FWAction:
        env = fw_spec.get("_fw_env")
        results = [run_check("tasks", lambda: _check_worker(self["release"], env))]
        if results[0].ok and self["dft"]:
            settings = Settings.model_validate_json(self["settings"])
            results += _check_programs(settings, WorkerEnvironment.from_worker(env))
        return FWAction({"findings": json.dumps([result.model_dump() for result in results])})


def _check_worker(release: str, env: Document | None) -> str:
    import bno_workflows.workflows.job_tasks
    import bno_workflows.workflows.tasks  # noqa: F401

    if release != f"v{__version__}":
        raise BnoError(f"The worker has bno-workflows v{__version__}, and this command {release}.")
    WorkerEnvironment.from_worker(env).get_core_count()
    return f"the worker imports bno-workflows {release}"


def _check_programs(settings: Settings, environment: WorkerEnvironment) -> list[SetupCheck]:
    levels = [calculator.vasp for calculator in settings.calculators if calculator.vasp]
    if not levels:
        return []
    checks = {
        "vasp_cmd": lambda: _check_vasp(environment),
        "POTCARs": lambda: _check_potcars(levels, environment, list(settings.space.elements)),
        "work_dir": lambda: _check_work_directory(environment),
    }
    if environment.gamma_vasp_cmd:
        checks["gamma_vasp_cmd"] = lambda: " ".join(environment.get_command("gamma_vasp_cmd"))
    if environment.scratch_dir:
        checks["scratch_dir"] = lambda: str(environment.create_scratch_directory())
    if settings.search.uspex:
        checks["uspex_cmd"] = lambda: " ".join(environment.get_command("uspex_cmd"))
    return [run_check(subject, check) for subject, check in checks.items()]


def _check_vasp(environment: WorkerEnvironment) -> str:
    from bno_workflows.calculators.vasp import inputs, runner  # loads pymatgen

    command = environment.get_command("vasp_cmd")
    inputs.get_parallel_tags(environment, "relax")
    runner.check_atomate2_installed()
    return " ".join(command)


def _check_potcars(
    levels: list[VaspSettings], environment: WorkerEnvironment, elements: list[str]
) -> str:
    from bno_workflows.calculators.vasp.inputs import load_potcars

    potcars = (potcar for level in levels for potcar in load_potcars(level, environment, elements))
    return "; ".join(dict.fromkeys(potcar.header for potcar in potcars))


def _check_work_directory(environment: WorkerEnvironment) -> str:
    environment.work_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=environment.work_directory):
        return str(environment.work_directory)
