"""The heartbeat of a running task, which also meters its core-hours.

FireWorks' own heartbeat is hourly unless the worker finds the campaign's FW_config.yaml, and it
stops permanently at the first database error.
"""

import os
import threading
import time
from contextlib import suppress
from typing import Self

from fireworks import LaunchPad, fw_config
from pymongo.errors import PyMongoError

from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.launchpad.state import get_current_launch_id
from bno_workflows.store.campaign import CampaignStore

MAX_INTERVAL_S = 30


class Heartbeat:
    def __init__(
        self, launchpad: LaunchPad, store: CampaignStore, fw_id: int, environment: WorkerEnvironment
    ) -> None:
        self._launchpad = launchpad
        self._store = store
        self._fw_id = fw_id
        self._environment = environment
        self._metered_at_s = time.monotonic()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._send_heartbeats, daemon=True)
        self.launch_id = get_current_launch_id(launchpad, fw_id)
        self.is_superseded = False  # True once the Firework has been rerun

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()
        with suppress(PyMongoError):
            self._record_usage()

    def _send_heartbeats(self) -> None:
        while not self._stopped.wait(min(fw_config.PING_TIME_SECS, MAX_INTERVAL_S)):
            with suppress(PyMongoError):
                current_id = get_current_launch_id(self._launchpad, self._fw_id)
                self.is_superseded = current_id != self.launch_id
                if self.launch_id:
                    self._launchpad.ping_launch(self.launch_id)
                self._record_usage()

    def _record_usage(self) -> None:
        # `rlaunch multi` and `srun rlaunch` start several workers in one allocation.
        worker_count = len(fw_config.FWData().Running_IDs or ()) or 1
        worker_count *= int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
        core_count = get_cores_per_worker(self._environment, worker_count)
        now_s = time.monotonic()
        self._store.add_core_hours(core_count * (now_s - self._metered_at_s) / 3600)
        self._metered_at_s = now_s


def get_cores_per_worker(environment: WorkerEnvironment, worker_count: int) -> float:
    """Return `cores` if it is set, or else an equal part of the queue job's allocation."""
    return environment.cores or max(1.0, environment.get_core_count() / worker_count)
