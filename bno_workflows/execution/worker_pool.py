"""The local workers of one campaign directory."""

import json
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bno_workflows.campaign.session import Campaign
from bno_workflows.config.settings import CalculatorSettings
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import BnoError
from bno_workflows.execution import worker
from bno_workflows.execution.recovery import Recovery
from bno_workflows.launchpad.state import LOCAL_WORKER_PREFIX, find_active_fireworks, find_firework
from bno_workflows.utils.file_lock import acquire_lock
from bno_workflows.utils.hashing import compute_hash
from bno_workflows.utils.resources import get_core_count
from bno_workflows.workflows.builders import get_worker_categories
from bno_workflows.workflows.heartbeat import get_cores_per_worker

MAX_CRASHES_PER_MINUTE = 10  # for each worker

_log = logging.getLogger(__name__)


class WorkerPool:
    """Its workers run the Fireworks that match the filter of `recovery`."""

    def __init__(
        self,
        campaign: Campaign,
        recovery: Recovery,
        worker_count: int | None,
        calculators: Sequence[CalculatorSettings],
    ) -> None:
        self._directory = campaign.directory
        self._launchpad = campaign.launchpad
        self._recovery = recovery
        uses_vasp = any(calculator.vasp for calculator in calculators)  # it uses all cores itself
        self._worker_count = worker_count or (1 if uses_vasp else get_core_count())
        fworker = self._directory.load_worker()
        environment = WorkerEnvironment.from_worker(fworker.env)
        self._worker_options = {
            "category": get_worker_categories(fworker),
            "query": recovery.firework_filter,
            "env": fworker.env | {"cores": get_cores_per_worker(environment, self._worker_count)},
        }
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._exited_names: list[str] = []
        self._crash_times_s: list[float] = []
        self._reported_categories: set[str] = set()
        self._log_file = self._directory.runtime / "workers.log"
        # The inode identifies the directory after a move, and differs in a copy.
        identity = socket.gethostname(), self._directory.runtime.stat().st_ino
        self._name_prefix = f"{LOCAL_WORKER_PREFIX}{compute_hash(identity)[:8]}-"

    def start_launching(self) -> None:
        # No other directory has workers on a private database.
        prefix = LOCAL_WORKER_PREFIX if self._directory.server else self._name_prefix
        with acquire_lock(self._directory.runtime / worker.WORKERS_LOCK):  # old workers are exiting
            self._recovery.release_dead_workers(lambda name: name.startswith(prefix))
        if others := find_active_fireworks(self._launchpad, self._recovery.firework_filter):
            _log.info(
                "%d Firework(s) belong to other workers, and are rerun if those time out.",
                len(others),
            )

    def launch_pending(self) -> None:
        self._exited_names += self._reap_exited_workers()
        if self._exited_names:
            self._recovery.release_dead_workers(lambda name: name in self._exited_names)
            self._exited_names.clear()
        for index in range(1, self._worker_count + 1):
            name = f"{self._name_prefix}{index}"
            if name not in self._processes:
                self._processes[name] = self._start_worker(name)
        self._report_other_category()

    def stop_launching(self) -> None:
        """Kill the workers. Everything that they have finished is in the database."""
        for process in self._processes.values():
            process.kill()
        while self._processes:
            self._processes.popitem()[1].communicate()

    def _report_other_category(self) -> None:
        categories = [*self._worker_options["category"], *self._reported_categories]
        query = {"state": "READY", "spec._category": {"$nin": categories}}
        if firework := find_firework(self._launchpad, self._recovery.firework_filter | query):
            category = firework["spec"].get("_category")
            self._reported_categories.add(category)
            _log.info("`%s` waits for a worker of category %s.", firework["name"], category)

    def _reap_exited_workers(self) -> list[str]:
        names = [name for name, process in self._processes.items() if process.poll() is not None]
        now_s = time.monotonic()
        self._crash_times_s = [t for t in self._crash_times_s if now_s - t < 60]
        self._crash_times_s += [now_s] * len(names)
        if names and len(self._crash_times_s) > MAX_CRASHES_PER_MINUTE * len(self._processes):
            raise BnoError(f"The workers keep crashing. Their log is {self._log_file}.")
        for name in names:
            self._processes.pop(name).communicate()
        return names

    def _start_worker(self, name: str) -> subprocess.Popen[bytes]:
        # Workers must import what this process can, such as a calculator beside the user's script.
        search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        with self._log_file.open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, name, Path.cwd()],
                cwd=self._directory.path,
                env=os.environ | {"PYTHONPATH": search_path},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # FireWorks would record Ctrl-C as a failed task
            )
        assert process.stdin
        # Not an argument: the query lists every job id, and `env` may contain secrets.
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(self._worker_options, default=str).encode() + b"\n")
            process.stdin.flush()
        return process
