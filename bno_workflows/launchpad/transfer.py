"""Reading a campaign's FireWorks documents, and remapping their ids for another LaunchPad."""

from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

from fireworks import LaunchPad

from bno_workflows.launchpad.insertion import create_workflow_id
from bno_workflows.launchpad.state import RUNNABLE_STATES, get_firework_filter, get_workflow_filter
from bno_workflows.store.collections import Document

BATCH_SIZE = 200
FIREWORKS_COLLECTIONS: tuple[str, ...] = ("workflows", "fireworks", "launches")
_FW_ID_KEYS = {"nodes", "fw_ids", "learning_fw_ids"}


class IdOffset(NamedTuple):
    fw: int
    launch: int


def iter_fireworks_documents(
    launchpad: LaunchPad, campaign_id: str
) -> Iterator[tuple[str, Document]]:
    """Yield (collection, document), each before the documents that it refers to."""
    for workflow in launchpad.workflows.find(get_workflow_filter(campaign_id), {"locked": 0}):
        yield "workflows", workflow
    launch_ids = []
    for firework in launchpad.fireworks.find(get_firework_filter(campaign_id), {"_id": 0}):
        launch_ids += firework["launches"] + firework["archived_launches"]
        yield "fireworks", firework
    for batch in batched(launch_ids, BATCH_SIZE, strict=False):
        for launch in launchpad.launches.find({"launch_id": {"$in": batch}}, {"_id": 0}):
            yield "launches", launch


def iter_fw_id_lists(document: Document) -> Iterator[list[int]]:
    for part in document, *document.get("members", ()):
        yield from (part[key] for key in _FW_ID_KEYS & part.keys())


def allocate_id_offset(launchpad: LaunchPad, fw_ids: range, launch_ids: range) -> IdOffset:
    """Allocate free ids for both ranges, and return the offset that maps them there."""
    counts = {"next_fw_id": len(fw_ids), "next_launch_id": len(launch_ids)}
    free = launchpad.fw_id_assigner.find_one_and_update({}, {"$inc": counts})
    return IdOffset(free["next_fw_id"] - fw_ids.start, free["next_launch_id"] - launch_ids.start)


def remap_ids(collection: str, document: Document, offset: IdOffset) -> Document:
    """Offset its ids in place. Runnable Fireworks become WAITING until the import is complete."""
    for fw_ids in iter_fw_id_lists(document):
        fw_ids[:] = [fw_id + offset.fw for fw_id in fw_ids]
    if "fw_id" in document:
        document["fw_id"] += offset.fw
    if collection == "workflows":
        created_at = document["_id"].generation_time
        document["_id"] = create_workflow_id(created_at, min(document["nodes"]))
        for key in "links", "parent_links", "fw_states":
            document[key] = {str(int(fw_id) + offset.fw): v for fw_id, v in document[key].items()}
        for linked_ids in *document["links"].values(), *document["parent_links"].values():
            linked_ids[:] = [fw_id + offset.fw for fw_id in linked_ids]
    elif collection == "launches":
        document["launch_id"] += offset.launch
    elif collection == "fireworks":
        for key in "launches", "archived_launches":
            document[key] = [launch_id + offset.launch for launch_id in document[key]]
        if document["state"] in RUNNABLE_STATES:
            document["archived_launches"] += document["launches"]
            document |= {"state": "WAITING", "launches": []}
    return document
