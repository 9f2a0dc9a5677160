"""Running submitted work. Only this module selects between local workers and a queue."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bno_workflows.campaign.session import Campaign
from bno_workflows.campaign.status import get_live_status
from bno_workflows.execution.queue_launcher import QueueLauncher
from bno_workflows.execution.recovery import Recovery
from bno_workflows.execution.report_updater import ReportUpdater
from bno_workflows.execution.supervisor import Launcher, supervise_work
from bno_workflows.execution.worker_pool import WorkerPool
from bno_workflows.launchpad.state import find_unfinished_fw_ids
from bno_workflows.properties.ranking import rank_samples
from bno_workflows.schemas.jobs import Job
from bno_workflows.schemas.samples import Sample, SampleList
from bno_workflows.utils.arguments import validate_integer
from bno_workflows.utils.file_lock import is_locked
from bno_workflows.workflows.jobs import submit_jobs

MAX_WORKER_COUNT = 1024


@dataclass(frozen=True)
class ExecutionOptions:
    worker_count: int | None = None
    submit_only: bool = False
    on_progress: Callable[[Any], None] | None = None

    def __post_init__(self) -> None:
        validate_integer("workers", self.worker_count, 1, MAX_WORKER_COUNT)

    def is_submit_only(self, campaign: Campaign) -> bool:
        """A directory with a queue is on a login node, where no calculation may run."""
        return self.submit_only or campaign.directory.has_queue

    def report_progress(self, status: object) -> None:
        if self.on_progress:
            self.on_progress(status)


def release_to_launchers(campaign: Campaign) -> list[int]:
    """Prepare the campaign for the standard launchers, and return its unfinished Firework ids."""
    campaign.directory.keep_database_running()
    recovery = Recovery(campaign)
    with recovery.lock_monitor:
        recovery.resume_work()
    return find_unfinished_fw_ids(campaign.launchpad, campaign.firework_filter)


def run_rounds_locally(campaign: Campaign, options: ExecutionOptions) -> SampleList:
    recovery = Recovery(campaign)
    pool = WorkerPool(campaign, recovery, options.worker_count, campaign.store.settings.calculators)
    return _supervise_rounds(campaign, recovery, pool, options)


def watch_rounds(
    campaign: Campaign, options: ExecutionOptions, max_job_count: int | None
) -> SampleList:
    """Supervise the campaign. With `max_job_count`, also submit its queue jobs."""
    launcher = QueueLauncher(campaign, max_job_count) if max_job_count else None
    campaign.directory.keep_database_running()  # queue jobs outlive this process
    return _supervise_rounds(campaign, Recovery(campaign), launcher, options)


def execute_rounds(campaign: Campaign, options: ExecutionOptions) -> SampleList:
    if options.is_submit_only(campaign):
        return SampleList(submitted_fw_ids=release_to_launchers(campaign))
    return run_rounds_locally(campaign, options)


def execute_jobs(campaign: Campaign, jobs: Sequence[Job], options: ExecutionOptions) -> SampleList:
    """Submit and run `jobs`, write the result files, and return the samples that they concern."""
    is_submit_only = options.is_submit_only(campaign)
    job_ids = [job.job_id for job in jobs]
    submitted_fw_ids = None
    try:
        submit_jobs(campaign.launchpad, campaign.store, jobs)
        if is_submit_only:
            campaign.directory.keep_database_running()
            query = campaign.firework_filter | {"spec.bno_job_id": {"$in": job_ids}}
            submitted_fw_ids = find_unfinished_fw_ids(campaign.launchpad, query)
        else:
            _run_jobs_locally(campaign, jobs, options)
    finally:
        _write_outputs(campaign, with_report=not is_submit_only)
    keys = {(job.formula, job.repeat) for job in jobs}
    samples = campaign.store.get_samples(formula={"$in": list({job.formula for job in jobs})})
    ranked = rank_samples(sample for sample in samples if (sample.formula, sample.repeat) in keys)
    return SampleList(ranked, submitted_fw_ids=submitted_fw_ids)


def _write_outputs(campaign: Campaign, *, with_report: bool = True) -> list[Sample]:
    from bno_workflows.report.result_files import write_result_files  # slow to load

    return write_result_files(campaign.directory.results, campaign.store, with_report=with_report)


def _run_jobs_locally(campaign: Campaign, jobs: Sequence[Job], options: ExecutionOptions) -> None:
    directory, job_ids = campaign.directory, [job.job_id for job in jobs]

    def has_pending_steps() -> bool:
        status = campaign.store.get_job_status(job_id={"$in": job_ids})
        options.report_progress(status)
        return status.done < status.total

    while has_pending_steps() and is_locked(directory.run_lock):  # a `bno run` is running them
        time.sleep(directory.get_config_seconds("RAPIDFIRE_SLEEP_SECS"))
    if has_pending_steps():
        with directory.acquire_run_lock():
            recovery = Recovery(campaign, job_ids)
            pool = WorkerPool(
                campaign, recovery, options.worker_count, [j.calculator for j in jobs]
            )
            supervise_work(campaign, recovery, pool, has_pending_steps)
            recovery.check_jobs_completed()


def _supervise_rounds(
    campaign: Campaign, recovery: Recovery, launcher: Launcher | None, options: ExecutionOptions
) -> SampleList:
    with ReportUpdater(campaign) as updater:

        def report_progress() -> None:
            status = get_live_status(campaign)
            options.report_progress(status)
            updater.update_report(status)

        supervise_work(campaign, recovery, launcher, report_progress)
    samples = _write_outputs(campaign)
    settings = campaign.store.settings
    has_automatic_jobs = settings.verify.depth != "none" or settings.search.variable_structures
    if has_automatic_jobs and not campaign.store.is_budget_exhausted:
        recovery.check_jobs_completed()
    return SampleList(samples)
