"""A campaign's progress, combined with the state of its Fireworks and workers."""

import shlex

from bno_workflows.campaign.session import Campaign
from bno_workflows.launchpad.failures import find_failures
from bno_workflows.launchpad.state import (
    LOCAL_WORKER_PREFIX,
    RUNNABLE_STATES,
    count_fireworks,
    find_active_fireworks,
)
from bno_workflows.schemas.status import CampaignState, CampaignStatus
from bno_workflows.store.status import get_campaign_status
from bno_workflows.utils.file_lock import is_locked

MAX_LISTED_FAILURES = 5


def get_live_status(campaign: Campaign) -> CampaignStatus:
    launchpad, query = campaign.launchpad, campaign.firework_filter
    status = get_campaign_status(campaign.store)
    has_work = count_fireworks(launchpad, query, RUNNABLE_STATES, limit=1) > 0
    is_finished = status.finished and not has_work
    state: CampaignState = "idle"
    if is_finished:
        state = "finished"
    elif _is_running(campaign):
        state = "running"
    elif campaign.store.halt_reason:
        state = "halted"
    elif status.capped:
        state = "capped"
    values = {
        "finished": is_finished,
        "state": state,
        "halt_reason": campaign.store.halt_reason if state == "halted" else None,
        "resume_command": get_resume_command(campaign),
        "failures": [str(f) for f in find_failures(launchpad, query, MAX_LISTED_FAILURES)],
    }
    return status.model_copy(update=values)


def get_resume_command(campaign: Campaign) -> str:
    command = "bno watch --queue" if campaign.directory.has_queue else "bno run --resume"
    return f"{command} --dir {shlex.quote(str(campaign.directory.path))}"


def _is_running(campaign: Campaign) -> bool:
    """Check for a supervisor, or for a live worker or queue job of the standard launchers."""
    if campaign.directory.run_lock.exists() and is_locked(campaign.directory.run_lock):
        return True
    timeout_s = campaign.directory.get_config_seconds("RUN_EXPIRATION_SECS")
    return any(
        active.reservation_id or active.get_heartbeat_age_s() < timeout_s
        for active in find_active_fireworks(campaign.launchpad, campaign.firework_filter)
        if not active.worker_name.startswith(LOCAL_WORKER_PREFIX)  # these exit with the supervisor
    )
