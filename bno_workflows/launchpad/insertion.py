"""Idempotent writes to a LaunchPad. `LaunchPad.add_wf` is neither atomic nor repeatable."""

from collections.abc import Iterable
from datetime import datetime

from bson import ObjectId
from fireworks import LaunchPad, Workflow

from bno_workflows.errors import BnoError
from bno_workflows.launchpad.state import get_firework_filter
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.store.collections import Document, insert_missing

_PENDING_FILTER = {"state": {"$in": ["WAITING", "READY", "PAUSED", "FIZZLED", "DEFUSED"]}}


def prepare_launchpad(launchpad: LaunchPad) -> None:
    """Initialize a new database as `lpad reset` does, without deleting anything."""
    if not launchpad.fw_id_assigner.find_one():
        launchpad.tuneup()
        counters = {"_id": -1, "next_fw_id": 1, "next_launch_id": 1}
        insert_missing(launchpad.fw_id_assigner, [counters])
    launchpad.fireworks.create_index([("spec.bno_campaign_id", 1), ("state", 1)])
    launchpad.workflows.create_index("locked", sparse=True)


def reserve_stored_ids(launchpad: LaunchPad, store: CampaignStore) -> None:
    """Advance the id counter past the campaign's ids, since `lpad reset` restarts it."""
    launchpad.fw_id_assigner.update_one({}, {"$max": {"next_fw_id": store.get_max_fw_id() + 1}})


def allocate_fw_ids(
    launchpad: LaunchPad, store: CampaignStore, counts: list[int]
) -> list[list[int]]:
    """Allocate one block of consecutive ids for each entry of `counts`."""
    reserve_stored_ids(launchpad, store)
    next_id = launchpad.get_new_fw_id(sum(counts))
    blocks = []
    for count in counts:
        blocks.append(list(range(next_id, next_id + count)))
        next_id += count
    return blocks


def create_workflow_id(created_at: datetime, first_fw_id: int) -> ObjectId:
    """Create a deterministic `_id` that preserves the GUI's newest-first order."""
    return ObjectId(ObjectId.from_datetime(created_at).binary[:4] + first_fw_id.to_bytes(8))


def insert_workflows(
    launchpad: LaunchPad, store: CampaignStore, workflows: Iterable[tuple[Workflow, datetime]]
) -> None:
    """Insert the missing documents of each workflow, given with its ids' allocation time."""
    reserve_stored_ids(launchpad, store)
    documents, descendants, roots = [], [], []
    for workflow, created_at in workflows:
        for fw_id in workflow.root_fw_ids:
            workflow.id_fw[fw_id].state = workflow.fw_states[fw_id] = "READY"
        workflow_id = create_workflow_id(created_at, min(workflow.id_fw))
        documents.append(workflow.to_db_dict() | {"_id": workflow_id})
        roots += [fw.to_db_dict() for fw in workflow.fws if fw.state == "READY"]
        descendants += [fw.to_db_dict() for fw in workflow.fws if fw.state != "READY"]
    fw_ids = [firework["fw_id"] for firework in roots + descendants]
    foreign_filter = {"fw_id": {"$in": fw_ids}, "spec.bno_campaign_id": {"$ne": store.id}}
    if conflict := launchpad.fireworks.find_one(foreign_filter, ["fw_id"]):
        raise BnoError(
            f"After an `lpad reset`, another workflow has taken this campaign's Firework id "
            f"{conflict['fw_id']}. Move the campaign to another database with `bno export` and "
            "`bno import`, which assign new ids."
        )
    insert_missing(launchpad.workflows, documents)
    insert_missing(launchpad.fireworks, descendants)
    insert_missing(launchpad.fireworks, roots)  # last, since a worker may take one at once


def update_pending_specs(
    launchpad: LaunchPad, fw_ids: list[int], old_spec: Document, new_spec: Document
) -> None:
    """Write the keys that differ between the two specs, so that other manual edits persist."""
    changed = {f"spec.{key}": new for key, new in new_spec.items() if new != old_spec.get(key)}
    removed = {f"spec.{key}": True for key in old_spec.keys() - new_spec.keys()}
    query = _PENDING_FILTER | {"fw_id": {"$in": fw_ids}}
    launchpad.fireworks.update_many(query, {"$set": changed, "$unset": removed})


def migrate_firework_names(launchpad: LaunchPad, campaign_id: str) -> None:
    """Remove parentheses from stored names: they become job names, which OpenPBS rejects."""
    query = get_firework_filter(campaign_id) | {"name": {"$regex": r"\)$"}}
    for firework in list(launchpad.fireworks.find(query, ["name"])):
        name = firework["name"].replace("(", "").replace(")", "")
        launchpad.fireworks.update_one({"_id": firework["_id"]}, {"$set": {"name": name}})
