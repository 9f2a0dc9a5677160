"""A worker's commands, directories and thread limits."""

import os
import subprocess

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import SetupError
from bno_workflows.utils.resources import limit_thread_count, remove_thread_limits


def test_worker_env_overrides_variables_and_ignores_unknown_keys(monkeypatch):
    monkeypatch.setenv("BNO_VASP_CMD", "false")
    monkeypatch.setenv("BNO_CORES", "8")
    monkeypatch.setenv("RANKS", "4")
    environment = WorkerEnvironment.from_worker({"vasp_cmd": "true -n $RANKS", "db_file": "db"})
    assert environment.get_command("vasp_cmd") == ["true", "-n", "4"]
    assert environment.get_core_count() == 8
    with pytest.raises(SetupError, match="cores is `many`, which is not a number"):
        WorkerEnvironment.from_worker({"cores": "many"})


def test_launcher_may_start_a_container(tmp_path, monkeypatch):
    for name in "srun", "apptainer":
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for command in (
        "srun -n 4 apptainer exec vasp.sif vasp_std",
        "srun --container-image=vasp.sqsh vasp_std",
    ):
        assert WorkerEnvironment(vasp_cmd=command).get_command("vasp_cmd") == command.split()
    with pytest.raises(SetupError, match="`vasp_std`, which is not a program"):
        WorkerEnvironment(vasp_cmd="srun -n 4 vasp_std").get_command("vasp_cmd")


def test_thread_limit_applies_to_loaded_blas(monkeypatch):
    import numpy  # noqa: F401

    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    with threadpool_limits(2, "blas"):
        limit_thread_count()
        counts = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    assert counts == {1}


@pytest.mark.parametrize("job_value", [None, "1", "4"])
def test_external_program_gets_the_thread_count_of_the_job(job_value, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    if job_value:
        monkeypatch.setenv("OMP_NUM_THREADS", job_value)
    limit_thread_count()
    assert int(os.environ["OMP_NUM_THREADS"]) == int(job_value or 1)
    command = remove_thread_limits(["sh", "-c", "printf %s ${OMP_NUM_THREADS-None}"])
    assert subprocess.check_output(command, text=True) == str(job_value)
