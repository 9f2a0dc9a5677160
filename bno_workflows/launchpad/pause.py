"""Pausing at `max_core_hours`. Paused Fireworks stop the standard launchers too."""

from fireworks import LaunchPad

from bno_workflows.launchpad.state import find_firework, get_firework_filter, refresh_firework
from bno_workflows.store.collections import Document

_BUDGET_FLAG = "spec.bno_capped"  # distinguishes these pauses from the user's


def pause_fireworks(
    launchpad: LaunchPad, campaign_id: str, fw_id: int, launch_id: int | None
) -> None:
    """Pause the running Firework `fw_id`, archiving its launch, and all READY Fireworks."""
    paused = {"state": "PAUSED", _BUDGET_FLAG: True}
    launchpad.fireworks.update_one(
        {"fw_id": fw_id, "launches": launch_id},
        {"$set": paused | {"launches": []}, "$push": {"archived_launches": launch_id}},
    )
    ready_filter = get_firework_filter(campaign_id) | {"state": "READY"}
    ready_ids = launchpad.fireworks.distinct("fw_id", ready_filter)
    launchpad.fireworks.update_many(ready_filter | {"fw_id": {"$in": ready_ids}}, {"$set": paused})
    for paused_id in fw_id, *ready_ids:
        refresh_firework(launchpad, paused_id)


def has_paused_fireworks(launchpad: LaunchPad, campaign_id: str) -> bool:
    return find_firework(launchpad, _get_paused_filter(campaign_id)) is not None


def resume_fireworks(launchpad: LaunchPad, campaign_id: str) -> None:
    """Undo `pause_fireworks`."""
    update = {"$set": {"state": "WAITING"}, "$unset": {_BUDGET_FLAG: True}}
    for fw_id in launchpad.fireworks.distinct("fw_id", _get_paused_filter(campaign_id)):
        launchpad.fireworks.update_one({"fw_id": fw_id, "state": "PAUSED"}, update)
        refresh_firework(launchpad, fw_id)


def _get_paused_filter(campaign_id: str) -> Document:
    return get_firework_filter(campaign_id) | {"state": "PAUSED", _BUDGET_FLAG: True}
