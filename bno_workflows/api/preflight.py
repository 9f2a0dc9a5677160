"""`bno check`: setup errors that would otherwise show only as a queue in which nothing runs."""

import json
import re
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout, suppress
from functools import partial
from math import ceil
from pathlib import Path

import pymongo
from fireworks import Firework, LaunchPad

from bno_workflows import __version__
from bno_workflows.api.cost_estimate import estimate_core_seconds
from bno_workflows.api.validation import validate_campaign_settings
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.config.paths import resolve_campaign_directory
from bno_workflows.config.settings import Settings
from bno_workflows.errors import BnoError
from bno_workflows.execution.scheduler import Scheduler
from bno_workflows.launchpad.insertion import prepare_launchpad
from bno_workflows.launchpad.state import get_stored_data
from bno_workflows.schemas.status import SetupCheck
from bno_workflows.utils.files import read_log_tail
from bno_workflows.utils.network import is_loopback
from bno_workflows.workflows.builders import get_step_options
from bno_workflows.workflows.probe import ProbeTask, run_check

DATABASE_TIMEOUT_S = 10
PROBE_TIMEOUT_S = 300
_RLAUNCH_LINE = re.compile(r"^[^#\n]*rlaunch.* (singleshot|rapidfire|multi)\b.*", re.MULTILINE)


def check_setup(settings: Settings, folder: str | Path | None = None) -> list[SetupCheck]:
    """Check the database, the queue and the external programs, without submitting a job.

    Each job script is run on this machine, on a Firework that only inspects its environment.

    Parameters
    ----------
    settings
        The campaign's settings.
    folder
        A directory that `init_campaign` has created.

    Returns
    -------
    list of SetupCheck
        One entry for each check, whether it passed or not.
    """
    directory = CampaignDirectory(resolve_campaign_directory(folder))
    if not directory.worker_file.exists():
        raise BnoError(f"{directory.path} is not set up. Run `bno init`, or name a directory.")
    checks = [run_check("settings", lambda: _check_settings(settings))]
    with ExitStack() as stack:
        checks.append(run_check("database", lambda: _check_database(directory, stack)))
        if not checks[-1].ok:
            return checks  # no job could start
        if not directory.has_queue:
            command = directory.build_rlaunch_command(directory.worker_file, "singleshot")
            return checks + _run_probe(
                directory, "rlaunch", f"#!/bin/sh\n{command}", settings, True
            )
        for adapter_file in directory.queue_file, directory.light_queue_file:
            checks += _check_queue(directory, adapter_file, settings)
    return list(dict.fromkeys(checks))


def _check_settings(settings: Settings) -> str:
    validate_campaign_settings(settings)
    return f"campaign {settings.name}, of {'-'.join(settings.space.elements)}"


def _check_database(directory: CampaignDirectory, stack: ExitStack) -> str:
    stack.enter_context(directory.open_launchpad())  # keeps it running for the later checks
    with directory.open_launchpad() as launchpad, pymongo.timeout(DATABASE_TIMEOUT_S):
        launchpad.db.command("ping")
        prepare_launchpad(launchpad)  # needs write permission
        has_password = "password" in launchpad.mongoclient_kwargs or launchpad.password
        is_world_readable = directory.launchpad_file.stat().st_mode & 0o007
        if (has_password or "@" in launchpad.host) and is_world_readable:
            raise BnoError(f"Anyone can read the password: chmod 600 {directory.launchpad_file}")
        return f"{launchpad.db.name} on {', '.join(_list_hosts(launchpad))} is writable"


def _check_queue(
    directory: CampaignDirectory, adapter_file: Path, settings: Settings
) -> Iterator[SetupCheck]:
    try:
        scheduler = Scheduler(adapter_file)
    except BnoError as error:
        yield SetupCheck(subject=adapter_file.name, ok=False, message=str(error))
        return
    is_dft = adapter_file == directory.queue_file
    with tempfile.TemporaryDirectory(dir=directory.path) as temporary_directory:
        script = Path(temporary_directory, "trial.script")
        script.write_text(scheduler.adapter.get_script_str(temporary_directory))
        submission = run_check(
            adapter_file.name, lambda: _check_script(directory, scheduler, script)
        )
        yield submission
        if submission.ok:
            yield run_check("database from the nodes", lambda: _check_network(directory, scheduler))
        if submission.ok and is_dft:
            for step in _list_unrestartable_steps(settings):
                yield run_check(
                    f"walltime of {step}", partial(_check_walltime, scheduler, step, settings)
                )
        subject = f"rlaunch of {adapter_file.name}"
        yield from _run_probe(directory, subject, script.read_text(), settings, is_dft)


def _check_script(directory: CampaignDirectory, scheduler: Scheduler, script: Path) -> str:
    adapter = scheduler.adapter
    scheduler.validate_script(script)
    job_count = len(scheduler.list_job_ids())
    if scheduler.queue_type == "PBS":
        scheduler.parse_walltime_hours(adapter.get("walltime") or 0)
        if not adapter.get("queue"):
            raise BnoError("queue is not set. On PBS, `qlaunch` needs it to count your jobs.")
    if adapter.get_njobs_in_queue() is None:
        raise BnoError("`qlaunch -m` cannot count your jobs. queue must be a single name.")
    if str(directory.path) not in adapter.get("rocket_launch", ""):
        raise BnoError(f"rocket_launch must name this LaunchPad: -l {directory.launchpad_file}")
    return f"{scheduler.queue_type} would accept a job, and has {job_count} of yours"


def _check_network(directory: CampaignDirectory, scheduler: Scheduler) -> str:
    hosts = _list_hosts(directory.connect_launchpad())
    if not any(is_loopback(host) or host.endswith(".sock") for host in hosts):
        return "its address is not a loopback address"
    node_names = {node.split(".")[0] for node in scheduler.list_nodes() or ()}
    if node_names != {socket.gethostname().split(".")[0]}:
        raise BnoError(
            "The database is on this machine's loopback, which other nodes cannot reach. Use a "
            "MongoDB server: `bno init --mongo-uri`."
        )
    return "the only node is this machine"


def _list_unrestartable_steps(settings: Settings) -> list[str]:
    """VASP cannot resume a finite-difference or DFPT run after a walltime kill."""
    steps = set()
    if settings.calculator.vasp:
        steps |= {"elastic"} if settings.properties.phonons == "none" else {"elastic", "phonon"}
    if settings.verify_calculator.vasp and settings.verify.depth != "none":
        steps |= {"elastic", "phonon"}.intersection(settings.verify.steps)
    return sorted(steps)


def _check_walltime(scheduler: Scheduler, step: str, settings: Settings) -> str:
    job = {**scheduler.adapter, **get_step_options(step, settings).queueadapter}

    def get_count(key: str) -> int:
        return int(job.get(key) or 1)

    if scheduler.queue_type == "PBS":
        core_count = get_count("nnodes") * get_count("ppnode")
    else:
        task_count = max(get_count("ntasks"), get_count("nodes") * get_count("ntasks_per_node"))
        core_count = task_count * get_count("cpus_per_task")
    atom_count = max(settings.space.max_atoms, settings.space.grid_atoms)
    calculator = settings.calculator if settings.calculator.vasp else settings.verify_calculator
    hours = estimate_core_seconds(step, calculator, atom_count, settings) / 3600 / core_count
    estimate = f"about {hours:.2g} h for {atom_count} atoms on {core_count} cores"
    if job.get("walltime") and hours > scheduler.parse_walltime_hours(job["walltime"]):
        raise BnoError(
            f"It needs {estimate} and cannot be restarted, but walltime is {job['walltime']}. Add "
            f"cores, or set in campaign.yaml: fireworks: {{{step}: {{queueadapter: "
            f'{{walltime: "{ceil(1.5 * hours)}:00:00"}}}}}}'
        )
    return estimate


def _list_hosts(launchpad: LaunchPad) -> list[str]:
    return [host for host, _ in launchpad.connection.topology_description.server_descriptions()]


def _run_probe(
    directory: CampaignDirectory, subject: str, script: str, settings: Settings, is_dft: bool
) -> list[SetupCheck]:
    """Run a job script, with its `rlaunch` restricted to a Firework that no other worker takes."""
    match = _RLAUNCH_LINE.search(script)
    if not match:
        return [SetupCheck(subject=subject, ok=False, message="rocket_launch runs no `rlaunch`.")]
    task = ProbeTask(settings=settings.model_dump_json(), release=f"v{__version__}", dft=is_dft)
    with directory.open_launchpad() as launchpad:
        (fw_id,) = launchpad.add_wf(Firework([task], {"_fworker": "bno check"}, "check")).values()
        try:
            # The last -l takes effect, so this id never selects a Firework of another LaunchPad.
            arguments = f"-l {shlex.quote(str(directory.launchpad_file))} singleshot -f {fw_id}"
            script = script[: match.start(1)] + arguments + script[match.end() :]
            stderr = _run_script(script, directory.path)
            stored_data = get_stored_data(launchpad, {"fw_id": fw_id})
        finally:
            with redirect_stdout(None):  # it prints what it deletes
                launchpad.delete_wf(fw_id)
    if "findings" not in stored_data:
        message = f"It does not run the tasks of bno-workflows. stderr: {stderr or 'empty'}"
        return [SetupCheck(subject=subject, ok=False, message=message)]
    checks = [SetupCheck.model_validate(check) for check in json.loads(stored_data["findings"])]
    return [SetupCheck(subject=subject, ok=True, message="starts a Firework"), *checks]


def _run_script(script: str, parent_directory: Path) -> str:
    """Run it in a temporary directory, and return the last line of its standard error."""
    shell = script.partition("\n")[0].removeprefix("#!").split()
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        Path(directory, "probe.script").write_text(script)
        log_file = Path(directory, "probe.log")
        with log_file.open("w") as log, suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [*shell, "probe.script"],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                timeout=PROBE_TIMEOUT_S,
            )
        return read_log_tail(log_file, 1)
