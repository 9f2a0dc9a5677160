"""Queries and repairs of Firework and workflow states."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from fireworks import LaunchPad

from bno_workflows.store.collections import Document

ACTIVE_STATES = ("RESERVED", "RUNNING")
RUNNABLE_STATES = ("READY", *ACTIVE_STATES)
LOCAL_WORKER_PREFIX = "bno-run-"


class ActiveFirework(NamedTuple):
    """A reserved or running Firework. `launch` is empty until a worker has created it."""

    firework: Document
    launch: Document

    @property
    def worker_name(self) -> str:
        return self.launch["fworker"]["name"] if self.launch else ""

    @property
    def reservation_id(self) -> str | None:
        """The queue job id: empty before submission, and None if this is no reservation."""
        if self.launch.get("state") != "RESERVED":
            return None
        return str(self.launch["state_history"][0].get("reservation_id", ""))

    def get_heartbeat_age_s(self) -> float:
        entry = self.launch["state_history"][-1] if self.launch else self.firework
        updated = datetime.fromisoformat(str(entry.get("updated_on") or entry["created_on"]))
        return (datetime.now(UTC) - updated.replace(tzinfo=UTC)).total_seconds()


def get_firework_filter(campaign_id: str) -> Document:
    return {"spec.bno_campaign_id": campaign_id}


def get_workflow_filter(campaign_id: str) -> Document:
    return {"metadata.bno_campaign_id": campaign_id}


def count_fireworks(
    launchpad: LaunchPad, query: Document, states: Iterable[str], limit: int | None = None
) -> int:
    options = {"limit": limit} if limit else {}
    return launchpad.fireworks.count_documents(query | {"state": {"$in": [*states]}}, **options)


def find_firework(launchpad: LaunchPad, query: Document) -> Document | None:
    fields = ["fw_id", "name", "state", "spec._category", "spec._fworker"]
    return launchpad.fireworks.find_one(query, fields)


def find_unfinished_fw_ids(launchpad: LaunchPad, query: Document) -> list[int]:
    unfinished = launchpad.fireworks.find(query | {"state": {"$ne": "COMPLETED"}}, ["fw_id"])
    return sorted(firework["fw_id"] for firework in unfinished)


def find_active_fireworks(launchpad: LaunchPad, query: Document) -> list[ActiveFirework]:
    fields = ["fw_id", "state", "updated_on", "launches"]
    fireworks = list(launchpad.fireworks.find(query | {"state": {"$in": ACTIVE_STATES}}, fields))
    launch_ids = [max(firework["launches"], default=0) for firework in fireworks]
    documents = launchpad.launches.find({"launch_id": {"$in": launch_ids}})
    launches = {launch["launch_id"]: launch for launch in documents}
    return [
        ActiveFirework(firework, launches.get(launch_id, {}))
        for firework, launch_id in zip(fireworks, launch_ids, strict=True)
    ]


def get_current_launch_id(launchpad: LaunchPad, fw_id: int) -> int | None:
    firework = launchpad.fireworks.find_one({"fw_id": fw_id}, ["launches"])
    return max(firework["launches"], default=None) if firework else None


def get_latest_launch_id(launchpad: LaunchPad, worker_category: str) -> int | None:
    query = {"fworker.category": worker_category}
    launch = launchpad.launches.find_one(query, ["launch_id"], sort=[("launch_id", -1)])
    return launch["launch_id"] if launch else None


def get_stored_data(launchpad: LaunchPad, launch_filter: Document) -> Document:
    launch = launchpad.launches.find_one(launch_filter, ["action.stored_data"]) or {}
    return (launch.get("action") or {}).get("stored_data", {})


def has_children(launchpad: LaunchPad, fw_id: int) -> bool:
    return bool(launchpad.workflows.find_one({"nodes": fw_id, f"links.{fw_id}.0": {"$exists": 1}}))


def refresh_firework(launchpad: LaunchPad, fw_id: int) -> None:
    """Recompute its state and its descendants' states, as `lpad admin refresh` does."""
    launchpad._refresh_wf(fw_id)


def refresh_workflows(launchpad: LaunchPad, query: Document) -> None:
    """Make the states of the matching workflows consistent with their launches."""
    for workflow in list(launchpad.workflows.find(query, ["nodes", "fw_states"])):
        fw_ids = sorted(workflow["nodes"])  # parents first
        fireworks = launchpad.fireworks.find({"fw_id": {"$in": fw_ids}}, ["fw_id", "state"])
        states = {str(firework["fw_id"]): firework["state"] for firework in fireworks}
        is_new = states == workflow["fw_states"] and {*states.values()} == {"READY", "WAITING"}
        is_partly_inserted = len(states) < len(fw_ids)
        if is_new or is_partly_inserted:
            continue
        for fw_id in fw_ids:
            if states[str(fw_id)] != "RESERVED":  # a worker may be checking it out
                refresh_firework(launchpad, fw_id)
