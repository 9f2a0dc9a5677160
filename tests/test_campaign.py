"""Small campaigns on a real MongoDB, through the installed commands."""

import itertools
import json
import os
import random
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from campaigns import read_verified_records
from conftest import PROGRAMS
from fireworks import Firework, ScriptTask
from pymatgen.core import Structure

import bno_workflows as bno
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.session import open_campaign
from bno_workflows.utils.file_lock import is_locked

SETTINGS = """
name: "2027-01-02"  # FireWorks would convert this to a date
space: {min_atoms: 4, max_atoms: 6, grid_atoms: 4, grid_step: 2}
search: {structures: 12, population: 6}
properties: {phonons: finalists, phonon_cell_a: 5}
learning: {trees: 10, folds: 3, per_round: 3, max_rounds: 2}
report: false
"""
COMPOSITION_COUNT = 6 + 3
FIREWORK_COUNT = 9 * COMPOSITION_COUNT + 2 * 2


class ReferenceCampaign(NamedTuple):
    directory: Path
    output: subprocess.CompletedProcess
    records: dict


@pytest.fixture(scope="module")
def settings_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("settings") / "tiny.yaml"
    path.write_text(SETTINGS)
    return path


@pytest.fixture(scope="module")
def reference_campaign(tmp_path_factory, settings_file, run_command):
    directory = tmp_path_factory.mktemp("undisturbed") / "a campaign"
    report_settings_file = settings_file.with_stem("reporting")
    report_settings_file.write_text(SETTINGS.replace("false", "true"))
    output = run_command("bno", "run", report_settings_file, "--dir", directory)
    return ReferenceCampaign(directory, output, read_verified_records(directory))


def is_server_running(campaign_directory):
    return is_locked(campaign_directory / "mongodb/alive.lock")


@contextmanager
def start_campaign_process(settings_file, campaign_directory):
    with subprocess.Popen(
        [PROGRAMS / "bno", "run", settings_file, "--dir", campaign_directory, "--workers", "2"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        # A background job of a shell inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_launches(process, campaign_directory, launch_count):
    """Wait until `launch_count` more fireworks have started, or the process has exited."""
    log_file = campaign_directory / "runtime/workers.log"
    deadline = time.monotonic() + 200
    target_count = None
    while process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.02)
        if log_file.exists():
            started_count = log_file.read_text().count("Task started")
            target_count = target_count or started_count + launch_count
            if started_count >= target_count:
                return


def list_worker_pids(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [int(pid) for pid in children if "worker" in Path(f"/proc/{pid}/cmdline").read_text()]


def test_campaign_finds_and_reports_c_bn(reference_campaign, run_command):
    directory, output, records = reference_campaign
    samples, decisions = records["samples"], records["decisions"]
    assert len(set(records["fireworks"])) == FIREWORK_COUNT
    assert not is_server_running(directory)
    assert "round 2: 3/3 compositions" in output.stderr
    assert "Known phases, a check on the method, at level builtin:" in output.stdout
    assert len(samples) == 2 * COMPOSITION_COUNT
    selected = {prediction["formula"] for prediction in decisions[0]["choices"]}
    assert selected == {sample.formula for sample in samples if sample.round == 2}
    assert (
        Structure.from_file(directory / "results/known-phases/c-BN.cif").get_space_group_info()[0]
        == "F-43m"
    )
    assert (directory / "results/maps.png").read_bytes().startswith(b"\x89PNG")

    assert (
        "compositions of round 2 were selected" in (directory / "results/report.html").read_text()
    )
    assert (directory / "runtime/report.log").exists()  # written by the report after round 1

    items = json.loads(run_command("bno", "results", "--json", "--dir", directory).stdout)
    (c_bn,) = (item for item in items if item["known_phase"] == "c-BN")
    assert (c_bn["name"], c_bn["finalist"], c_bn["discovery"]) == ("c-BN", True, False)
    status = json.loads(run_command("bno", "status", "--json", "--dir", directory).stdout)
    assert status["finished"]
    assert [r["done"] for r in status["rounds"]] == [6, 3]
    assert not is_server_running(directory)


def test_password_is_absent_from_documents_and_logs(reference_campaign):
    directory = reference_campaign.directory
    with CampaignDirectory(directory).open_launchpad() as launchpad:
        stored = [list(launchpad.db[name].find()) for name in launchpad.db.list_collection_names()]
        assert (
            launchpad.password not in str(stored) + (directory / "runtime/workers.log").read_text()
        )


def test_resume_rejects_changed_settings_or_potential(reference_campaign, get_cli_error, tmp_path):
    directory, _, expected = reference_campaign
    (tmp_path / "other.yaml").write_text(SETTINGS + "seed: 5")
    assert "seed was 0, is now 5" in get_cli_error(
        "run", tmp_path / "other.yaml", "--dir", directory
    )
    assert "is now quick" in get_cli_error("run", "quick", "--dir", directory)
    with open_campaign(directory) as campaign:
        store = campaign.store
        (difference,) = store.list_differences(
            store.settings, store.levels | {"search": "builtin:new"}
        )
    assert difference.endswith("is now builtin:new")
    assert read_verified_records(directory) == expected


def test_killed_processes_lose_and_duplicate_no_records(
    reference_campaign, settings_file, campaign_directory, run_command, get_cli_error
):
    rng = random.Random(0)
    for delay_s in 1.0, 2.0, 2.5, 3.0:  # during server startup and submission of round 1
        with start_campaign_process(settings_file, campaign_directory):
            time.sleep(delay_s)
    with start_campaign_process(settings_file, campaign_directory) as process:
        wait_for_launches(process, campaign_directory, 1)
        assert "in use" in get_cli_error("run", settings_file, "--dir", campaign_directory)
        process.send_signal(signal.SIGINT)
        assert "the same command resumes" in process.communicate()[1]
        assert process.returncode == 130
        assert not is_server_running(campaign_directory)
    with start_campaign_process(settings_file, campaign_directory) as process:
        wait_for_launches(process, campaign_directory, 3)
        os.kill(list_worker_pids(process)[0], signal.SIGKILL)
        wait_for_launches(process, campaign_directory, 3)
        os.kill(int((campaign_directory / "mongodb/alive.lock").read_text()), signal.SIGKILL)
        wait_for_launches(process, campaign_directory, 6)
        assert process.poll() is None, process.stderr.read()
    for _ in range(3):
        with start_campaign_process(settings_file, campaign_directory) as process:
            wait_for_launches(process, campaign_directory, rng.randint(5, 15))
            time.sleep(rng.uniform(0, 0.05))
    run_command("bno", "run", settings_file, "--dir", campaign_directory)
    assert not is_server_running(campaign_directory)
    assert read_verified_records(campaign_directory) == reference_campaign.records


def test_standard_fireworks_commands_run_and_rerun_the_campaign(
    reference_campaign, settings_file, campaign_directory, run_command
):
    run_command("bno", "submit", settings_file, "--dir", campaign_directory)
    with CampaignDirectory(campaign_directory).open_launchpad() as launchpad:
        (unrelated_fw_id,) = launchpad.add_wf(Firework(ScriptTask.from_str("true"))).values()
        assert "B2N2" in run_command("lpad", "get_wflows", cwd=campaign_directory).stdout
        run_command("rlaunch", "rapidfire", cwd=campaign_directory)
        assert read_verified_records(campaign_directory) == reference_campaign.records

        for name in "round 1 learn", "B2N2 search 1", "B4 phonon 2":
            run_command("lpad", "rerun_fws", "--name", name, cwd=campaign_directory)
        assert launchpad.fireworks.count_documents({"state": "READY"}) == 4
        run_command("bno", "run", settings_file, "--dir", campaign_directory)
        assert read_verified_records(campaign_directory) == reference_campaign.records
        assert launchpad.fireworks.find_one({"fw_id": unrelated_fw_id})["state"] == "READY"
    assert is_server_running(campaign_directory)
    for action in "stop", "start", "stop":
        run_command("bno", "database", action, "--dir", campaign_directory)
        assert is_server_running(campaign_directory) == (action == "start")


def test_resume_repairs_partial_launchpad_writes(
    reference_campaign, settings_file, campaign_directory
):
    """These race windows are too short for a timed kill, so the test writes their end states."""
    settings = bno.load_settings(settings_file)
    bno.submit_campaign(settings, campaign_directory)
    with CampaignDirectory(campaign_directory).open_launchpad() as launchpad:
        launchpad.workflows.update_one({"name": "B4"}, {"$set": {"locked": True}})
        launchpad.fireworks.update_one({"name": "N4 search 1"}, {"$set": {"state": "RESERVED"}})
        launchpad.fireworks.delete_many({"name": {"$regex": "^(O4|B2O2 search|N2O2)"}})
        launchpad.workflows.delete_one({"name": "N2O2"})
        poll_counter = itertools.count()

        def inject_stale_lock(status):
            """Simulate an unlock lost in a server crash, which blocks workers for five minutes."""
            poll_index = next(poll_counter)
            assert poll_index < 200
            if poll_index == 0:
                launchpad.workflows.update_one({"name": "O4"}, {"$set": {"locked": True}})

        bno.run_campaign(settings, campaign_directory, on_progress=inject_stale_lock)
    assert read_verified_records(campaign_directory) == reference_campaign.records


def test_failing_calculator_aborts_campaign_but_one_failed_composition_does_not(
    campaign_directory, tmp_path
):
    failing_formulas_file = tmp_path / "broken.txt"
    calculator = {
        "ase": "faulty_calculator.FaultyEmt",
        "arguments": {"broken_file": str(failing_formulas_file)},
        "atom_energies_ev": "calculate",
    }
    space = {"elements": ["Ni", "Cu"], "even_electrons": False, "grid_atoms": 3, "grid_step": 1}
    settings = bno.Settings().updated(
        {
            "report": False,
            "calculator": calculator,
            "space": space,
            "search": {"structures": 2, "repeats": 1},
            "properties": {"phonons": "none"},
            "learning": {"max_rounds": 1},
        }
    )
    # The embedded server of another directory acts as the user's external server.
    server_directory = CampaignDirectory(campaign_directory)
    with server_directory.acquire_run_lock(), server_directory.open_launchpad() as launchpad:
        client_directory = tmp_path / "guest"
        client_directory.mkdir()
        launchpad.to_file(str(client_directory / "my_launchpad.yaml"))
        failing_formulas_file.write_text("Cu3 Ni3 Cu2Ni")
        with pytest.raises(bno.BnoError, match=r"halted.*the license server is down"):
            bno.run_campaign(settings, client_directory)
        assert not bno.read_status(client_directory).finished

        failing_formulas_file.write_text("Cu3")
        results = bno.run_campaign(settings, client_directory)
        assert {result.formula for result in results} == {"Ni3", "Ni2Cu", "NiCu2"}
        assert bno.read_status(client_directory).rounds[0].failed == ["Cu3"]

        failing_formulas_file.write_text("")
        assert len(bno.run_campaign(settings, client_directory)) == 4
        assert not (client_directory / "mongodb").exists()
