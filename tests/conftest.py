import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings as hypothesis_settings

from bno_workflows.utils.resources import limit_thread_count

limit_thread_count()
hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis_settings.load_profile("seeded")

PROGRAMS = Path(sys.executable).parent


class FinishedCampaign(NamedTuple):
    settings: object
    directory: Path
    records: dict


@pytest.fixture(scope="session")
def calculator():
    from bno_workflows.calculators.factory import create_calculator
    from bno_workflows.config.settings import CalculatorSettings

    return create_calculator(CalculatorSettings())


@pytest.fixture(scope="session")
def phases():
    from bno_workflows.properties.formation_energy import load_reference_phases

    return load_reference_phases()


@pytest.fixture(scope="session")
def run_command():
    """Run an installed command and assert its exit status."""

    def run_command(program, *arguments, cwd=None, status=0):
        process = subprocess.run(
            [PROGRAMS / program, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"COLUMNS": "200"},
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert process.returncode == status, process.stdout + process.stderr
        return process

    return run_command


@pytest.fixture(scope="session")
def get_cli_error(run_command):
    """Run `bno` with invalid input and return its single-line error message."""

    def get_cli_error(*arguments, cwd=None):
        process = run_command("bno", *arguments, cwd=cwd, status=1)
        assert process.stdout == ""
        assert process.stderr.startswith("Error: ")
        assert len(process.stderr.splitlines()) == 1
        return process.stderr

    return get_cli_error


@pytest.fixture(scope="session")
def sample_files_directory():
    """Third-party VASP and USPEX output files, which cannot be redistributed."""
    if not (directory := os.environ.get("BNO_SAMPLE_FILES")):
        pytest.skip("BNO_SAMPLE_FILES is not set to a directory of real VASP and USPEX files")
    return Path(directory)


@pytest.fixture(scope="session")
def fake_programs(tmp_path_factory):
    from fakes import install_fakes

    with install_fakes(tmp_path_factory.mktemp("programs")) as env:
        yield env


@pytest.fixture
def fake_vasp_environment(fake_programs, tmp_path, monkeypatch):
    """Set the BNO_* variables for the fake programs, and return their work directory."""
    for key, value in (fake_programs | {"work_dir": str(tmp_path / "work")}).items():
        monkeypatch.setenv(f"BNO_{key.upper()}", value)
    return tmp_path / "work"


@pytest.fixture
def campaign_directory(tmp_path):
    """A path for a campaign. Embedded servers under tmp_path are stopped at teardown."""
    import bno_workflows as bno

    yield tmp_path / "campaign"
    for server in tmp_path.glob("*/mongodb"):
        bno.stop_database(server.parent)


@pytest.fixture(scope="session")
def emt_campaign(tmp_path_factory):
    """A finished campaign of three rounds on Ni-Cu."""
    from campaigns import EMT_SETTINGS, read_verified_records, round_floats

    import bno_workflows as bno

    settings = bno.Settings(name="metals").updated(EMT_SETTINGS)
    directory = tmp_path_factory.mktemp("metals")
    bno.run_campaign(settings, directory)
    return FinishedCampaign(settings, directory, round_floats(read_verified_records(directory)))


@pytest.fixture(scope="session")
def _slurm_daemons():
    from slurm import get_skip_reason, start_slurm

    if reason := get_skip_reason():
        pytest.skip(reason)
    with start_slurm():
        yield


@pytest.fixture
def slurm(_slurm_daemons, campaign_directory):
    from slurm import cancel_all_jobs

    yield
    cancel_all_jobs()


@pytest.fixture
def install_program(tmp_path, monkeypatch):
    programs = tmp_path / "bin"
    programs.mkdir()
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")

    def write_script(name, script):
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)

    return write_script


def pytest_addoption(parser):
    parser.addoption("--faults", type=int, default=12, help="number of faults to inject")
    parser.addoption("--fault-seed", type=int, default=0)
