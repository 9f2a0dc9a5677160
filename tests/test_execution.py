"""Where work runs, how it is charged, and how failures are retried and reported."""

import json
import logging
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from ase.build import bulk
from campaigns import EMT_SETTINGS, update_yaml
from conftest import PROGRAMS
from fireworks import FWorker
from fireworks.core.rocket_launcher import launch_rocket
from fireworks.utilities.fw_utilities import get_slug
from pymongo.errors import DocumentTooLarge, ServerSelectionTimeoutError
from slurm import wait_until
from typer.testing import CliRunner

import bno_workflows as bno
from bno_workflows.campaign.session import open_campaign
from bno_workflows.cli.application import app
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.execution.queue_launcher import QueueLauncher
from bno_workflows.execution.recovery import Recovery
from bno_workflows.execution.retries import RetryPolicy
from bno_workflows.execution.worker_pool import WorkerPool
from bno_workflows.gui.server import create_app
from bno_workflows.launchpad.failures import TaskError, find_failures, fizzle_launch
from bno_workflows.schemas.search import FILE_ORIGIN, Candidate
from bno_workflows.structure.crystal import Crystal
from bno_workflows.workflows.heartbeat import get_cores_per_worker
from bno_workflows.workflows.jobs import create_import_jobs
from bno_workflows.workflows.tasks import SearchTask

SETTINGS = bno.Settings().updated(EMT_SETTINGS)
RE_B = {"space": {"elements": ["Re", "B"]}}
ONE_ROUND = SETTINGS.updated({"learning": {"max_rounds": 1}})


def test_python_calls_only_submit_in_a_queue_directory(campaign_directory, tmp_path):
    bno.init_campaign(folder=campaign_directory, queue="pbs")
    bno.run_campaign(ONE_ROUND, campaign_directory, workers=1)
    (campaign_directory / "runtime/workers.log").unlink()
    poscar = tmp_path / "POSCAR"
    bulk("Cu").write(poscar)
    verifier = SETTINGS.calculator.model_copy(update={"arguments": {"asap_cutoff": True}})

    submissions = [
        bno.verify_results("NiCu", campaign_directory, calculator=verifier),
        bno.import_data(poscar, campaign_directory),
        bno.extend_campaign("Ni3Cu", campaign_directory),
    ]

    assert [len(samples.submitted_fw_ids) for samples in submissions] == [1, 3, 1 + 3 + 5]
    assert not (campaign_directory / "runtime/workers.log").exists()
    with open_campaign(campaign_directory) as campaign:
        assert [c.formula for c in campaign.store.get_compositions(round=2)] == ["Ni3Cu"]
        fireworks = campaign.launchpad.fireworks
        fireworks.update_one({"spec.step": "check"}, {"$set": {"name": "NiCu check (ase:EMT)"}})
        bno.submit_campaign(ONE_ROUND, campaign_directory)
        names = fireworks.distinct("name")
    assert all(re.fullmatch(r"[A-Za-z][\w+.-]*", get_slug(name)) for name in names)  # OpenPBS


def test_all_structures_of_one_formula_are_stored(campaign_directory, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("formula,hardness\nCu,1.5\n")
    bno.import_data([table], campaign_directory, SETTINGS, level="mine")
    crystals = [Crystal.from_ase(bulk("Cu", a=3.5 + index / 10_000)) for index in range(1200)]
    candidates = [
        Candidate(structure=c.as_dict(), enthalpy_ev=0, origin=FILE_ORIGIN) for c in crystals
    ]
    with open_campaign(campaign_directory) as campaign:
        database = campaign.launchpad.db

        def count_queries():
            return database.command("serverStatus")["opcounters"]["query"]

        query_count = count_queries()
        repeats = [job.repeat for job in create_import_jobs(campaign.store, candidates, "x", None)]
        assert count_queries() - query_count < 20
        again = create_import_jobs(campaign.store, candidates[::-100], "x", None)
        assert [job.repeat for job in again] == repeats[::-100]

        poscar = tmp_path / "POSCAR"
        crystals[-1].to_ase().write(poscar)
        (sample,) = bno.import_data([poscar], campaign_directory, workers=1)
        table.write_text("formula,hardness\nCu,2.5\n")
        bno.import_data([table], campaign_directory, level="mine")
        rows = campaign.store.get_samples(level="mine")
    assert [row.hardness_gpa for row in rows] == [1.5, 2.5]
    assert len({*repeats, *(row.repeat for row in rows)}) == 1202
    assert sample.space_group == "Fm-3m"


def test_settings_file_marks_the_working_directory_as_a_campaign(campaign_directory, monkeypatch):
    campaign_directory.mkdir()
    monkeypatch.chdir(campaign_directory)
    Path("campaign.yaml").write_text(json.dumps(EMT_SETTINGS | {"name": "mine"}))
    assert CliRunner().invoke(app, ["submit"], catch_exceptions=False).exit_code == 0
    assert bno.read_status().name == "mine"
    assert not Path("bno-campaign").exists()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: bno.run_campaign(SETTINGS, path, workers=-1), "workers"),
        (lambda path: bno.run_campaign(SETTINGS, path, workers=0), "workers"),
        (lambda path: bno.watch_campaign(path, most_jobs=0), "most_jobs"),
        (lambda path: bno.verify_results([], path, top=0), "top"),
        (lambda path: bno.read_results(path, top=-1), "top"),
        (lambda path: bno.write_report(path, top=-1), "top"),
        (lambda path: bno.serve_gui(path, port=70_000), "port"),
        (lambda path: bno.init_campaign(folder=path, queue="slurm", cores=0), "cores"),
        (lambda _: bno.estimate_work(bno.Settings().updated(RE_B)), "has no Re"),
    ],
)
def test_the_api_validates_its_arguments_before_it_writes(call, message, campaign_directory):
    with pytest.raises(bno.BnoError, match=message):
        call(campaign_directory)
    assert not campaign_directory.exists()


def test_an_import_that_the_potential_cannot_calculate_creates_no_campaign(
    campaign_directory, tmp_path
):
    cif = tmp_path / "SiC.cif"
    bulk("SiC", "zincblende", 4.36).write(cif)
    with pytest.raises(bno.BnoError, match="has no Si"):
        bno.import_data([cif], campaign_directory)
    assert not campaign_directory.exists()


def test_local_workers_share_the_allocation_of_their_queue_job(campaign_directory, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "32")
    assert get_cores_per_worker(WorkerEnvironment(), 32) == 1
    assert get_cores_per_worker(WorkerEnvironment(cores=8), 32) == 8
    bno.run_campaign(ONE_ROUND, campaign_directory, workers=2)
    with open_campaign(campaign_directory) as campaign:
        assert campaign.launchpad.launches.distinct("fworker.env.cores") == [16]
        run_hours = (
            sum(launch["runtime_secs"] for launch in campaign.launchpad.launches.find()) / 3600
        )
        assert 4 * run_hours < campaign.store.core_hours <= 16 * run_hours


@pytest.fixture
def queue_launcher(campaign_directory, install_program):
    bno.init_campaign(folder=campaign_directory, queue="slurm")
    bno.submit_campaign(
        SETTINGS.updated({"fireworks": {"relax": {"queueadapter": {"mem": 9}}}}), campaign_directory
    )
    with open_campaign(campaign_directory) as campaign:
        launcher = QueueLauncher(campaign, 20)
        launcher.start_launching()
        yield launcher


def test_only_consecutive_scheduler_failures_abort(queue_launcher, install_program):
    install_program("sbatch", "echo Submitted batch job $$")
    install_program("squeue", "echo 1")
    with open_campaign(queue_launcher._directory.path) as campaign:
        campaign.launchpad.fireworks.update_many({"state": "READY"}, {"$set": {"state": "PAUSED"}})
    for _ in range(3):
        install_program("squeue", "exit 1")
        for _ in range(9):
            queue_launcher.launch_pending()
        install_program("squeue", "echo 1")
        queue_launcher.launch_pending()
    install_program("squeue", "exit 1")
    with pytest.raises(bno.BnoError, match="does not list its jobs"):
        for _ in range(10):
            queue_launcher.launch_pending()


def test_submit_limit_delays_jobs_and_does_not_abort(
    queue_launcher, install_program, campaign_directory
):
    install_program("squeue", "echo 1 2")
    install_program("sbatch", "echo QOSMaxSubmitJobPerUserLimit >&2; exit 1")
    for _ in range(30):
        queue_launcher.launch_pending()
    assert not list(campaign_directory.glob("launches/*"))
    install_program("squeue", "echo 2")
    install_program("sbatch", "echo Submitted batch job $$")
    queue_launcher.launch_pending()
    assert len(list(campaign_directory.glob("launches/light-*"))) == 3


def test_a_single_core_step_with_queue_options_gets_its_own_job(
    queue_launcher, install_program, campaign_directory, monkeypatch
):
    monkeypatch.chdir(campaign_directory)
    with open_campaign(campaign_directory) as campaign:
        for _ in range(3):
            launch_rocket(
                campaign.launchpad, FWorker(query={"spec.step": "search"}), strm_lvl="ERROR"
            )
    install_program("squeue", "true")
    install_program("sbatch", "echo Submitted batch job $$")
    queue_launcher.launch_pending()
    scripts = [path.read_text() for path in campaign_directory.glob("launches/*/FW_submit.script")]
    assert len(scripts) == 3
    assert all("--mem=9" in script and "singleshot --fw_id" in script for script in scripts)


def test_failure_is_stored_as_its_type_and_first_line(campaign_directory, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("SCF diverged\nline 2\n  line 3\nline 4")

    bno.submit_campaign(SETTINGS, campaign_directory)
    monkeypatch.chdir(campaign_directory)
    monkeypatch.setattr(SearchTask, "run_step", raise_error)
    with open_campaign(campaign_directory) as campaign:
        launch_rocket(campaign.launchpad, FWorker(), strm_lvl="ERROR")
        (failure,) = find_failures(campaign.launchpad, {})
        assert (failure.failure_type, failure.cause) == ("error", "RuntimeError: SCF diverged")

        traceback = (
            'Traceback:\n  File "x.py"\n    f()\nbno_workflows.errors.SetupError: No POTCAR.\n'
        )
        stored = {"action.stored_data._exception": {"_stacktrace": traceback, "_details": None}}
        campaign.launchpad.launches.update_one({}, {"$set": stored})  # as release 0.4.0 stores it
        (failure,) = find_failures(campaign.launchpad, {})
        assert (failure.failure_type, failure.cause) == ("set-up", "No POTCAR.")
    assert TaskError.from_exception(DocumentTooLarge("17 MB")).failure_type == "error"
    assert TaskError.from_exception(ServerSelectionTimeoutError("down")).failure_type == "loss"


def test_progress_of_another_search_does_not_renew_attempts(campaign_directory):
    bno.submit_campaign(SETTINGS.updated({"search": {"repeats": 2}}), campaign_directory)
    with open_campaign(campaign_directory) as campaign:
        launchpad, policy = campaign.launchpad, RetryPolicy(campaign, campaign.firework_filter)

        def count_attempts(formula, advancing_repeat):
            worker = FWorker(query={"name": f"{formula} search 1"})
            for attempt in range(10):
                _, launch_id = launchpad.checkout_fw(worker, str(campaign_directory))
                if launch_id is None:
                    return attempt
                fizzle_launch(launchpad, launch_id, "error", "It fails.")
                step = {"input_hash": "", "output": {"tried": attempt, "finished": False}}
                campaign.store.save_step(formula, advancing_repeat, "search", step)
                policy.retry_new_failures()
            return 10

        assert count_attempts("Cu2", advancing_repeat=2) == 3
        assert count_attempts("Ni2", advancing_repeat=1) == 10


def test_the_status_distinguishes_running_halted_idle_and_finished(
    campaign_directory, tmp_path, caplog
):
    failing_formulas_file = tmp_path / "broken.txt"
    failing_formulas_file.write_text("CuNi")
    calculator = {
        "ase": "faulty_calculator.FaultyEmt",
        "arguments": {"broken_file": str(failing_formulas_file)},
    }
    settings = ONE_ROUND.updated({"calculator": EMT_SETTINGS["calculator"] | calculator})
    states = set()
    with pytest.raises(bno.BnoError, match=r"(?s)has halted.*settings are frozen"):
        bno.run_campaign(
            settings, campaign_directory, workers=1, on_progress=lambda s: states.add(s.state)
        )
    status = bno.read_status(campaign_directory)
    assert (states, status.state) == ({"running"}, "halted")
    assert "the license server is down" in status.halt_reason
    assert status.resume_command == f"bno run --resume --dir {campaign_directory}"
    with open_campaign(campaign_directory) as campaign:
        overview = create_app(campaign, None).test_client().get("/campaign/").text
    assert "The campaign has halted. Nothing is running." in overview
    assert status.resume_command in overview

    failing_formulas_file.write_text("")
    (campaign_directory / "campaign.yaml").write_text(
        settings.updated({"seed": 4}).model_dump_json()
    )
    with caplog.at_level(logging.WARNING):
        bno.run_campaign(None, campaign_directory, workers=1)
    assert "settings are frozen: seed was 0, is now 4" in caplog.text
    with open_campaign(campaign_directory) as campaign:
        assert bno.read_status(campaign_directory).state == "finished"
        campaign.launchpad.rerun_fw(1)
        status = bno.read_status(campaign_directory)
        assert (status.state, status.finished) == ("idle", False)
        failures_page = create_app(campaign, None).test_client().get("/campaign/failures").text
        assert f"nothing is running. To continue: <code>{status.resume_command}" in failures_page
        campaign.launchpad.checkout_fw(FWorker("bno-run-killed-1"), str(campaign_directory))
        assert bno.read_status(campaign_directory).state == "idle"
        campaign.launchpad.rerun_fw(1)
        campaign.launchpad.checkout_fw(FWorker("rlaunch"), str(campaign_directory))
        assert bno.read_status(campaign_directory).state == "running"


def test_a_moved_directory_resumes_without_waiting_for_a_timeout(campaign_directory):
    original = campaign_directory.with_name("original")
    bno.submit_campaign(SETTINGS, original)
    with open_campaign(original) as campaign:
        campaign.launchpad.checkout_fw(FWorker("bno-run-0a1b2c3d-1"), str(original))
    bno.stop_database(original)
    shutil.move(original, campaign_directory)
    with open_campaign(campaign_directory, exclusive=True) as campaign:
        WorkerPool(campaign, Recovery(campaign), 1, []).start_launching()
        assert [failure.failure_type for failure in find_failures(campaign.launchpad, {})] == [
            "loss"
        ]


def test_local_workers_skip_other_categories(campaign_directory, caplog, monkeypatch):
    settings = ONE_ROUND.updated({"fireworks": {"score": {"category": "bigmem"}}})
    monkeypatch.chdir(campaign_directory.parent)

    def run_bigmem_worker(_):
        if "waits for a worker of category bigmem" in caplog.text:
            with open_campaign(campaign_directory) as campaign:
                launch_rocket(campaign.launchpad, FWorker("big", "bigmem"), strm_lvl="ERROR")

    with caplog.at_level(logging.INFO):
        bno.run_campaign(settings, campaign_directory, workers=1, on_progress=run_bigmem_worker)
    with open_campaign(campaign_directory) as campaign:
        (score,) = campaign.launchpad.fireworks.find({"spec.step": "score"})
        assert campaign.launchpad.get_launch_by_id(score["launches"][0]).fworker.name == "big"


def test_check_names_a_missing_pbs_queue_and_a_short_walltime(campaign_directory, install_program):
    bno.init_campaign("vasp", campaign_directory, queue="pbs", walltime="1-00:30:00")
    assert "24:30:00" in (campaign_directory / "my_qadapter.yaml").read_text()
    install_program("qstat", 'echo "Job ID Username Queue S Time"; echo "1.x $2 batch R 0"')
    for name in "my_qadapter.yaml", "light_qadapter.yaml":
        update_yaml(
            campaign_directory / name, rocket_launch=f"true {campaign_directory}"
        )  # no probe

    def list_failures(changes):
        checks = bno.check_setup(bno.load_settings("vasp").updated(changes), campaign_directory)
        return {check.subject: check.message for check in checks if not check.ok}

    assert "queue is not set" in list_failures({})["my_qadapter.yaml"]
    update_yaml(campaign_directory / "my_qadapter.yaml", queue="batch")
    failures = list_failures({})
    assert "about 32 h for 19 atoms on 32 cores" in failures["walltime of phonon"]
    assert "walltime of elastic" not in failures
    longer = {"fireworks": {"phonon": {"queueadapter": {"walltime": "48:00:00"}}}}
    assert "walltime of phonon" not in list_failures(longer)
    update_yaml(campaign_directory / "my_qadapter.yaml", walltime="2-00:00:00")
    assert "PBS needs HH:MM:SS" in list_failures({})["my_qadapter.yaml"]


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGINT])
def test_a_signal_stops_the_run_and_its_database_without_a_traceback(
    signal_number, campaign_directory
):
    def restore_default_handlers():
        signal.signal(signal_number, signal.SIG_DFL)

    settings_file = campaign_directory.with_name("metals.yaml")
    settings_file.write_text(json.dumps(EMT_SETTINGS))
    command = [
        PROGRAMS / "bno",
        "run",
        settings_file,
        "--dir",
        campaign_directory,
        "--workers",
        "1",
    ]
    options = {"stderr": subprocess.PIPE, "text": True, "preexec_fn": restore_default_handlers}
    with subprocess.Popen(command, **options) as process:
        if signal_number == signal.SIGHUP:
            wait_until((campaign_directory / "runtime/workers.log").exists)
        else:  # while it is importing
            wait_until(
                lambda: "_ctypes" in Path(f"/proc/{process.pid}/maps").read_text(), interval_s=0.002
            )
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert not (campaign_directory / "mongodb/host.json").exists()
