"""Submitting queue jobs: a reserved job for each DFT Firework, and pilot jobs for the rest."""

import json
import re
import shutil
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

from fireworks import FWorker
from fireworks.fw_config import SUBMIT_SCRIPT_NAME
from fireworks.queue.queue_launcher import launch_rocket_to_queue

from bno_workflows.campaign.session import Campaign
from bno_workflows.errors import BnoError
from bno_workflows.execution.retries import CampaignAbortedError
from bno_workflows.execution.scheduler import Scheduler, describe_job_stderr
from bno_workflows.launchpad.state import ACTIVE_STATES, count_fireworks, get_latest_launch_id
from bno_workflows.utils.files import write_atomically
from bno_workflows.workflows.builders import LIGHT_CATEGORY, get_worker_categories

MAX_CONSECUTIVE_FAILURES = 10  # one for each pass, since a controller may be down briefly
MAX_IDLE_PILOTS = 8
SUBMIT_LIMIT_RETRY_S = 300
_SUBMIT_LIMIT = re.compile(r"Max\w*(Submit|Jobs)|Grp\w*Submit|job submit limit", re.IGNORECASE)


class _JobType(NamedTuple):
    name: str
    scheduler: Scheduler
    worker: FWorker


class QueueLauncher:
    """A pilot job runs single-core Fireworks until none is left."""

    def __init__(self, campaign: Campaign, max_job_count: int) -> None:
        directory, query = campaign.directory, campaign.firework_filter
        if not directory.has_queue:
            raise BnoError(f"{directory.path} has no queue. Set one up with `bno init --queue`.")
        self._directory = directory
        self._launchpad = campaign.launchpad
        self._max_job_count = max_job_count
        categories = get_worker_categories(directory.load_worker())
        env = directory.load_worker(directory.light_worker_file).env
        # FireWorks applies `_queueadapter` only to a reserved job.
        pilot_query = query | {"spec._queueadapter": {"$exists": False}}
        pilot_worker = FWorker("bno-pilot", LIGHT_CATEGORY, pilot_query, env)
        light_query = query | {"spec._queueadapter": {"$exists": True}}
        light_worker = FWorker("bno-watch", LIGHT_CATEGORY, light_query)
        dft_worker = FWorker("bno-watch", [c for c in categories if c != LIGHT_CATEGORY], query)
        self._pilot = _JobType("light", Scheduler(directory.light_queue_file), pilot_worker)
        self._light = _JobType("light", Scheduler(directory.light_queue_file), light_worker)
        self._dft = _JobType("dft", Scheduler(directory.queue_file), dft_worker)
        self._pilots_file = directory.runtime / "pilots.json"
        self._pilot_ids: list[str] = []
        self._idle_pilots: dict[str, Path] = {}  # submitted since the last single-core launch
        self._last_light_launch_id: int | None = None
        self._listing_failure_count = 0
        self._submission_failure_count = 0
        self._submit_limit = 0  # the user's job count when the scheduler last rejected a valid job
        self._retry_at_s = 0.0

    def start_launching(self) -> None:
        pilot_file = self._directory.runtime / "pilot_fworker.yaml"
        write_atomically(pilot_file, self._pilot.worker.to_format("yaml").encode())
        for job_type, mode in (self._pilot, "rapidfire"), (self._light, "singleshot"):
            command = self._directory.build_rlaunch_command(pilot_file, mode)
            job_type.scheduler.adapter["rocket_launch"] = command
        if self._pilots_file.exists():
            self._pilot_ids = json.loads(self._pilots_file.read_text())

    def launch_pending(self) -> None:
        queued_ids = self._dft.scheduler.poll_job_ids()
        if queued_ids is None:
            self._listing_failure_count += 1
            if self._listing_failure_count >= MAX_CONSECUTIVE_FAILURES:
                raise CampaignAbortedError("The scheduler does not list its jobs.")
            return
        self._listing_failure_count = 0
        if len(queued_ids) >= self._submit_limit and time.monotonic() < self._retry_at_s:
            return
        self._retry_at_s = 0.0
        for job_count, job_type in enumerate(self._plan_jobs(queued_ids), len(queued_ids)):
            if not self._submit_job(job_type, job_count):
                break

    def stop_launching(self) -> None:
        """Do not cancel the queue jobs: the next `bno watch` resumes monitoring them."""

    def _plan_jobs(self, queued_ids: set[str]) -> list[_JobType]:
        self._pilot_ids = [job_id for job_id in self._pilot_ids if job_id in queued_ids]
        pilot_count = self._count_fireworks(self._pilot, "READY", "RUNNING") - len(self._pilot_ids)
        pilot_count = min(pilot_count, self._count_fireworks(self._pilot, "READY"))
        if pilot_count > 0:
            self._check_idle_pilots(queued_ids)
        # Single-core work goes first, since it is short and DFT work waits for it.
        planned = [self._pilot] * pilot_count
        free_slots = self._max_job_count - len(self._pilot_ids)
        for job_type in self._light, self._dft:
            planned += [job_type] * self._count_fireworks(job_type, "READY")
            free_slots -= self._count_fireworks(job_type, *ACTIVE_STATES)
        return planned[: max(free_slots, 0)]

    def _submit_job(self, job_type: _JobType, queued_count: int) -> bool:
        launches_directory = self._directory.path / "launches"
        launches_directory.mkdir(exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix=f"{job_type.name}-", dir=launches_directory))
        is_pilot = job_type is self._pilot
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # FireWorks' own
            job_id = launch_rocket_to_queue(
                self._launchpad,
                job_type.worker,
                job_type.scheduler.adapter,
                str(directory),
                reserve=not is_pilot,
                strm_lvl="CRITICAL",
            )
        if not job_id:
            self._handle_rejection(job_type.scheduler, directory / SUBMIT_SCRIPT_NAME, queued_count)
            return False
        self._submission_failure_count = 0
        if is_pilot:
            self._pilot_ids.append(job_id)
            self._idle_pilots[job_id] = directory
            write_atomically(self._pilots_file, json.dumps(self._pilot_ids).encode())
        return True

    def _handle_rejection(self, scheduler: Scheduler, script: Path, queued_count: int) -> None:
        if not script.exists():  # another worker has taken the Firework
            script.parent.rmdir()
            return
        reason = ""
        try:
            scheduler.validate_script(script)
        except BnoError as error:
            reason = str(error)
        # A valid script is rejected at a per-user limit, which clears when one of the jobs ends.
        if queued_count and (not reason or _SUBMIT_LIMIT.search(reason)):
            self._submit_limit = queued_count
            self._retry_at_s = time.monotonic() + SUBMIT_LIMIT_RETRY_S
            shutil.rmtree(script.parent)
            return
        self._submission_failure_count += 1
        if self._submission_failure_count >= MAX_CONSECUTIVE_FAILURES:
            raise CampaignAbortedError(f"The scheduler rejects {script}. {reason}".strip())

    def _check_idle_pilots(self, queued_ids: set[str]) -> None:
        launch_id = get_latest_launch_id(self._launchpad, LIGHT_CATEGORY)
        if launch_id != self._last_light_launch_id:
            self._last_light_launch_id = launch_id
            self._idle_pilots.clear()
        exited = [path for job_id, path in self._idle_pilots.items() if job_id not in queued_ids]
        if len(exited) >= MAX_IDLE_PILOTS:
            stderr = describe_job_stderr(exited[-1])
            raise CampaignAbortedError(f"{len(exited)} queue jobs ran no Firework. {stderr}")

    def _count_fireworks(self, job_type: _JobType, *states: str) -> int:
        return count_fireworks(self._launchpad, job_type.worker.query, states, self._max_job_count)
