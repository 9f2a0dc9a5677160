"""Campaigns on a real one-node Slurm, set up and launched with the manual's commands."""

import json
import subprocess
from contextlib import contextmanager

import pytest
from campaigns import EMT_SETTINGS, FAST_FW_CONFIG, read_verified_records, round_floats, update_yaml
from conftest import PROGRAMS
from manual import commands
from slurm import cancel_all_jobs, list_job_ids, wait_until

import bno_workflows as bno
from bno_workflows.campaign.directory import CampaignDirectory

pytestmark = pytest.mark.usefixtures("slurm")
QLAUNCH_COMMANDS = commands("cluster", {"20": 2, "4": 2})[-2:]
SMALL_DFT = {
    "report": False,
    "space": {"elements": ["B", "N"], "min_atoms": 4, "max_atoms": 4, "grid_atoms": 4}
    | {"grid_step": 2},
    "search": {"structures": 2, "population": 2, "repeats": 1},
    "properties": {"phonon_cell_a": 3},
    "learning": EMT_SETTINGS["learning"],
    "verify": {"depth": "full", "most": 1},
}


def init_slurm_campaign(run_command, campaign_directory, preset, settings, *options):
    run_command(
        "bno",
        "init",
        preset,
        "--dir",
        campaign_directory,
        "--queue",
        "slurm",
        "--cores",
        1,
        *options,
    )
    update_yaml(campaign_directory / "campaign.yaml", **settings)
    update_yaml(campaign_directory / "FW_config.yaml", **FAST_FW_CONFIG)


@contextmanager
def start_qlaunch(campaign_directory, argv):
    command = [PROGRAMS / argv[0], *argv[1:]]
    with (
        (campaign_directory / "qlaunch.log").open("w") as log,
        subprocess.Popen(command, cwd=campaign_directory, stdout=log, stderr=log) as process,
    ):
        try:
            yield
        finally:
            process.kill()


def wait_until_finished(campaign_directory):
    with CampaignDirectory(campaign_directory).open_launchpad() as launchpad:

        def is_finished():
            states = launchpad.workflows.distinct("state")
            assert "FIZZLED" not in states, bno.read_status(campaign_directory).failures
            return states == ["COMPLETED"]

        wait_until(is_finished, 900, interval_s=0.5)


@pytest.mark.parametrize("argv", QLAUNCH_COMMANDS, ids=["reserved", "unreserved"])
def test_standard_qlaunch_finishes_three_rounds(
    argv, emt_campaign, campaign_directory, run_command
):
    options = "--partition", "debug", "--name", "metals"
    init_slurm_campaign(run_command, campaign_directory, "default", EMT_SETTINGS, *options)
    run_command("bno", "submit", cwd=campaign_directory)
    with start_qlaunch(campaign_directory, argv):
        wait_until_finished(campaign_directory)
    assert round_floats(read_verified_records(campaign_directory)) == emt_campaign.records
    assert [status.done for status in bno.read_status(campaign_directory).rounds] == [3, 1, 1]


@pytest.fixture
def external_launchpad(campaign_directory):
    """A LaunchPad on a server outside the campaign directory."""
    directory = CampaignDirectory(campaign_directory.with_name("server"))
    with directory.acquire_run_lock(), directory.open_launchpad() as launchpad:
        yield launchpad


def test_paper_protocol_runs_from_search_to_band_gap(
    external_launchpad, campaign_directory, fake_programs, run_command, monkeypatch
):
    replacements = {"normal": "debug", "32": 1, "srun vasp_std": fake_programs["vasp_cmd"]}
    replacements |= {"USPEX": fake_programs["uspex_cmd"], "~/potcars": fake_programs["potcar_dir"]}
    export, init, cd, check, estimate, submit, watch, *_ = commands("cluster", replacements)
    name, uri = export[1].split("=")
    login = {
        "USER": external_launchpad.username,
        "PASSWORD": external_launchpad.password,
        "HOST": external_launchpad.host,
    }
    for placeholder, value in (login | {"27017": external_launchpad.port}).items():
        uri = uri.replace(placeholder, str(value))
    monkeypatch.setenv(name, f"{uri}?authSource=admin")
    run_command(*init, cwd=campaign_directory.parent)
    monkeypatch.delenv(name)
    campaign_directory = campaign_directory.with_name(cd[1])
    update_yaml(campaign_directory / "campaign.yaml", **SMALL_DFT)
    update_yaml(campaign_directory / "FW_config.yaml", **FAST_FW_CONFIG)
    assert "FAIL" not in run_command(*check, cwd=campaign_directory).stdout
    assert "Nothing was submitted" in run_command(*estimate, cwd=campaign_directory).stdout
    run_command(*submit, cwd=campaign_directory)
    rapidfire_adapter = (
        (campaign_directory / "my_qadapter.yaml").read_text().replace("singleshot", "rapidfire")
    )
    (campaign_directory / "rapidfire.yaml").write_text(
        rapidfire_adapter
    )  # atomate2 takes ten seconds to load
    with start_qlaunch(
        campaign_directory,
        [argument.replace("light_qadapter", "rapidfire") for argument in QLAUNCH_COMMANDS[1]],
    ):
        wait_until_finished(campaign_directory)
    cancel_all_jobs()
    assert "bno watch --queue" in run_command("bno", "verify", "B4", cwd=campaign_directory).stdout
    watch_output = run_command(*watch, cwd=campaign_directory).stdout
    assert "Known phases, a check on the method, at level vasp:pbe-520" in watch_output
    assert len(list(campaign_directory.glob("launches/dft-*"))) == 1
    records = read_verified_records(campaign_directory)
    assert len(records["decisions"]) == 3
    best = json.loads(run_command("bno", "results", "--json", cwd=campaign_directory).stdout)[0]
    assert (best["reduced_formula"], best["search_level"]) == ("BN", f"uspex10:{best['level']}")
    assert best["verification"]["electronic"]["mbj_gap_ev"] == 5.5
    assert len(records["labels"][best["level"]]) > 20
    assert list(campaign_directory.glob("results/labels-vasp-*.extxyz"))

    password = external_launchpad.password.encode()
    files = (path for path in campaign_directory.rglob("*") if path.is_file())
    files_with_password = {path.name for path in files if password in path.read_bytes()}
    assert files_with_password == {"my_launchpad.yaml"}


def test_check_reports_each_configuration_error(campaign_directory, run_command):
    init_slurm_campaign(
        run_command,
        campaign_directory,
        "uspex-vasp",
        {},
        "--partition",
        "debgu",
        "--vasp-cmd",
        "srun vasp_sdt",
    )
    update_yaml(
        campaign_directory / "light_qadapter.yaml", queue="debug", rocket_launch="rlaunch rapidfire"
    )
    process = run_command("bno", "check", "--json", cwd=campaign_directory, status=1)
    failed = {f["subject"]: f["message"] for f in json.loads(process.stdout) if not f["ok"]}
    expected = {
        "my_qadapter.yaml": "invalid partition",
        "vasp_cmd": "`vasp_sdt`, which is not a program",
        "POTCARs": "no PBE_54 POTCAR",
        "uspex_cmd": "uspex_cmd is not set",
        "light_qadapter.yaml": "must name this LaunchPad",
        "rlaunch of light_qadapter.yaml": "rlaunch: command not found",
    }
    assert failed.keys() == expected.keys()
    assert all(expected[subject] in failed[subject] for subject in expected), failed
    assert not list_job_ids()


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"queue": "debgu"}, "invalid partition"), ({"pre_rocket": "lost || exit"}, "lost: command")],
    ids=["rejected", "never starts"],
)
def test_watch_aborts_when_the_queue_runs_no_job(change, cause, campaign_directory, run_command):
    init_slurm_campaign(run_command, campaign_directory, "default", EMT_SETTINGS)
    update_yaml(campaign_directory / "light_qadapter.yaml", **change)
    run_command("bno", "submit", cwd=campaign_directory)
    stderr = run_command("bno", "watch", "--queue", cwd=campaign_directory, status=1).stderr
    assert "The campaign has halted" in stderr
    assert cause in stderr
