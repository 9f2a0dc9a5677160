"""Repairing what killed workers and failed tasks leave in a LaunchPad, for one campaign only."""

from collections.abc import Callable, Sequence
from pathlib import Path

from bno_workflows.campaign.session import Campaign
from bno_workflows.errors import BnoError
from bno_workflows.execution.retries import RETRY_HINT, CampaignAbortedError, RetryPolicy
from bno_workflows.execution.scheduler import Scheduler, describe_job_stderr
from bno_workflows.launchpad import state
from bno_workflows.launchpad.failures import WORKER_EXIT_MESSAGE, find_failures, fizzle_launch
from bno_workflows.launchpad.insertion import migrate_firework_names
from bno_workflows.launchpad.pause import has_paused_fireworks, resume_fireworks
from bno_workflows.launchpad.stale_locks import StaleLockMonitor
from bno_workflows.schemas.rounds import Round
from bno_workflows.utils.inactivity import InactivityTracker
from bno_workflows.workflows.jobs import insert_job_workflows
from bno_workflows.workflows.rounds import insert_round_workflows, submit_learning_if_ready

MAX_FAILED_FRACTION = 0.25  # of a round; more indicates a broken setup
# The timeout for operations that take a live worker milliseconds, such as holding a lock.
SHORT_TIMEOUT_RATIO = 0.05
MIN_SHORT_TIMEOUT_S = 3.0


class Recovery:
    """Recovers an entire campaign or, if `job_ids` are given, only those jobs."""

    def __init__(self, campaign: Campaign, job_ids: Sequence[str] = ()) -> None:
        directory = campaign.directory
        self._launchpad = campaign.launchpad
        self._store = campaign.store
        self._has_rounds = not job_ids
        self.firework_filter = campaign.firework_filter
        if job_ids:
            self.firework_filter["spec.bno_job_id"] = {"$in": list(job_ids)}
        self._scheduler = Scheduler(directory.queue_file) if directory.has_queue else None
        self._heartbeat_timeout_s = directory.get_config_seconds("RUN_EXPIRATION_SECS")
        self._short_timeout_s = max(
            MIN_SHORT_TIMEOUT_S, SHORT_TIMEOUT_RATIO * self._heartbeat_timeout_s
        )
        self.lock_monitor = StaleLockMonitor(self._launchpad, self._store.id, self._short_timeout_s)
        self._retry_policy = RetryPolicy(campaign, self.firework_filter)
        self._inactivity = InactivityTracker()
        self._was_idle = False

    def resume_work(self) -> None:
        """Restart all Fireworks that have failed, or that the budget has paused."""
        self._store.set_halt_reason(None)
        migrate_firework_names(self._launchpad, self._store.id)
        if not self._store.is_budget_exhausted:
            resume_fireworks(self._launchpad, self._store.id)
        self._restore_workflows()
        self._retry_policy.rerun_all_failures()

    def release_dead_workers(self, is_dead: Callable[[str], bool]) -> None:
        """Fizzle the launches of the workers whose name satisfies `is_dead`, without a timeout."""
        for active in state.find_active_fireworks(self._launchpad, self.firework_filter):
            firework, launch = active
            if not launch:
                state.refresh_firework(self._launchpad, firework["fw_id"])
            elif launch["state"] == "RUNNING" and is_dead(active.worker_name):
                fizzle_launch(self._launchpad, launch["launch_id"], "loss", WORKER_EXIT_MESSAGE)

    def reset_timeouts(self) -> None:
        """Call after a database outage, during which no worker could send a heartbeat."""
        self._inactivity.reset_timers()
        self._was_idle = False

    def run_pass(self) -> bool:
        """Run one recovery pass, and return whether all work has ended."""
        while self.lock_monitor.released_ids:
            workflow_id = self.lock_monitor.released_ids.popleft()
            state.refresh_workflows(self._launchpad, {"_id": workflow_id})
        self._recover_stalled_fireworks()
        was_idle, self._was_idle = self._was_idle, self._is_idle()
        if self._retry_policy.retry_new_failures() or not self._was_idle:
            self._was_idle = False
            return False
        self._restore_workflows()
        if not (was_idle and self._is_idle()):
            return False
        if has_paused_fireworks(self._launchpad, self._store.id):
            return True
        open_rounds = self._get_open_rounds()
        for open_round in open_rounds:
            self._mark_compositions_failed(open_round)
        return not open_rounds

    def check_jobs_completed(self) -> None:
        """After all work has ended, raise a BnoError if a job is incomplete."""
        job_filter = {"spec.bno_job_id": {"$exists": True}} | self.firework_filter
        if failures := find_failures(self._launchpad, job_filter, 1):
            raise BnoError(f"{failures[0]}\n{RETRY_HINT}")
        blocked_filter = job_filter | {"state": {"$nin": ["COMPLETED", "WAITING"]}}
        if blocked := state.find_firework(self._launchpad, blocked_filter):
            hint = "Undo that with `lpad`"
            if has_paused_fireworks(self._launchpad, self._store.id):
                hint = "Raise max_core_hours with `bno submit`"
            raise BnoError(
                f"`{blocked['name']}` (firework {blocked['fw_id']}) is {blocked['state'].lower()}. "
                f"{hint}, then run the same command."
            )

    def _recover_stalled_fireworks(self) -> None:
        fireworks = state.find_active_fireworks(self._launchpad, self.firework_filter)
        queued_ids = None
        if self._scheduler and any(active.reservation_id is not None for active in fireworks):
            queued_ids = self._scheduler.poll_job_ids()
        snapshots = {
            active.firework["fw_id"]: (
                active,
                queued_ids is not None and active.reservation_id not in queued_ids,
            )
            for active in fireworks
        }
        idle_seconds = self._inactivity.get_idle_seconds(snapshots)
        for fw_id, (active, has_left_queue) in snapshots.items():
            launch, launch_state = active.launch, active.launch.get("state")
            # Before it has a launch or a queue job, a live worker may be busy importing modules.
            may_be_slow = launch_state in (None, "RUNNING") or active.reservation_id == ""
            timeout_s = self._heartbeat_timeout_s if may_be_slow else self._short_timeout_s
            if idle_seconds[fw_id] < timeout_s:
                continue
            if launch_state != active.firework["state"]:
                state.refresh_firework(self._launchpad, fw_id)
            elif launch_state == "RUNNING":
                cause = f"Its worker on {launch['host']} sent no heartbeat for {timeout_s:g} s."
                fizzle_launch(self._launchpad, launch["launch_id"], "loss", cause)
            elif has_left_queue or may_be_slow:
                stderr = describe_job_stderr(Path(launch["launch_dir"]))
                cause = f"Its queue job never started it. {stderr}"
                fizzle_launch(self._launchpad, launch["launch_id"], "false start", cause)

    def _restore_workflows(self) -> None:
        for open_round in self._get_open_rounds():
            insert_round_workflows(self._launchpad, self._store, open_round.round)
        insert_job_workflows(self._launchpad, self._store)
        unfinished = state.get_workflow_filter(self._store.id) | {"state": {"$ne": "COMPLETED"}}
        state.refresh_workflows(self._launchpad, unfinished)

    def _get_open_rounds(self) -> list[Round]:
        return [r for r in self._store.get_rounds() if r.is_open] if self._has_rounds else []

    def _mark_compositions_failed(self, open_round: Round) -> None:
        pending = self._store.get_compositions(round=open_round.round, state="pending")
        fw_ids = [fw_id for composition in pending for fw_id in composition.fw_ids]
        query = self.firework_filter | {"fw_id": {"$in": fw_ids or open_round.learning_fw_ids}}
        failures = find_failures(self._launchpad, query, 1)
        if not failures:
            raise BnoError(
                f"Round {open_round.round} has nothing left to run: its Fireworks were paused, "
                "defused or replaced with `lpad`. Undo that, then run the same command."
            )
        if not pending:
            raise CampaignAbortedError(str(failures[0]))
        if len(pending) > MAX_FAILED_FRACTION * open_round.size:
            raise CampaignAbortedError(f"{len(pending)} composition(s) keep failing. {failures[0]}")
        for composition in pending:
            self._store.end_composition(composition.formula, "failed")
        submit_learning_if_ready(self._launchpad, self._store, open_round.round)

    def _is_idle(self) -> bool:
        """Query twice: no Firework is runnable while a worker updates a locked workflow."""

        def has_work() -> bool:
            query = self.firework_filter
            return state.count_fireworks(self._launchpad, query, state.RUNNABLE_STATES, 1) > 0

        return not (has_work() or self.lock_monitor.find_locked_workflows() or has_work())
