"""A complete campaign as one file: gzipped lines of MongoDB's Extended JSON.

The first line is the campaign's document, and the last is an end marker. Every other line is a
collection's name and one of its documents.
"""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched, chain, groupby, islice
from pathlib import Path
from typing import Any

from bson import json_util
from fireworks import LaunchPad

from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.session import Campaign, bind_launchpad, open_campaign
from bno_workflows.config.paths import resolve_campaign_directory
from bno_workflows.errors import BnoError
from bno_workflows.launchpad import transfer
from bno_workflows.launchpad.insertion import prepare_launchpad
from bno_workflows.launchpad.state import get_workflow_filter, refresh_workflows
from bno_workflows.schemas.base import SCHEMA_VERSION
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.store.collections import UNIQUE_KEYS, Document, create_indexes, insert_missing
from bno_workflows.utils.files import create_atomic_path, write_atomically

FORMAT_VERSION = 1
MAX_EXPORT_ATTEMPTS = 5
_COLLECTIONS = (*transfer.FIREWORKS_COLLECTIONS, *UNIQUE_KEYS)


def export_campaign(
    file: str | Path, folder: str | Path | None = None, *, launchpad: LaunchPad | None = None
) -> int:
    """Write a complete campaign to one file. This is safe while the campaign runs.

    Parameters
    ----------
    file
        Path of a new gzip archive.
    folder, launchpad
        As for `read_results`.

    Returns
    -------
    int
        The number of documents written.
    """
    file = Path(file)
    if file.exists():
        raise BnoError(f"{file} exists. Name a new file.")
    if not file.parent.is_dir():
        raise BnoError(f"The directory {file.parent} does not exist.")
    with (
        open_campaign(folder, launchpad=launchpad, read_only=True) as campaign,
        create_atomic_path(file) as temporary_path,
    ):
        store = campaign.store
        for _ in range(MAX_EXPORT_ATTEMPTS):
            snapshot = store.get_rounds(), store.get_max_fw_id()
            document_count = _write_archive(campaign, temporary_path)
            if (store.get_rounds(), store.get_max_fw_id()) == snapshot:
                return document_count
        raise BnoError(
            f"Cannot export a consistent snapshot of campaign {store.settings.name!r}: rounds or "
            f"jobs were added during each of {MAX_EXPORT_ATTEMPTS} attempts. Retry later."
        )


def import_campaign(
    file: str | Path, folder: str | Path | None = None, *, launchpad: LaunchPad | None = None
) -> str:
    """Import a campaign from an archive. Repeating the call resumes an interrupted import.

    Parameters
    ----------
    file
        Path of an archive that `export_campaign` has written.
    folder
        The campaign directory. It must not contain a different campaign.
    launchpad
        As for `run_campaign`.

    Returns
    -------
    str
        The campaign's name.
    """
    file = Path(file)
    header, fw_ids, launch_ids = _scan_archive(file)
    name = header["campaign"]
    directory = CampaignDirectory(resolve_campaign_directory(folder, has_settings=True))
    directory = bind_launchpad(directory, launchpad)
    with directory.acquire_run_lock(), directory.open_launchpad() as launchpad:
        if directory.campaign_name not in (None, name):
            raise BnoError(
                f"{directory.path} contains another campaign. Choose a new directory with --dir."
            )
        prepare_launchpad(launchpad)
        create_indexes(launchpad.db)
        offset = _get_id_offset(launchpad, header, file, fw_ids, launch_ids)
        for collection, entries in groupby(_iter_entries(file), lambda entry: entry[0]):
            for batch in batched(entries, transfer.BATCH_SIZE, strict=False):
                documents = [transfer.remap_ids(*entry, offset) for entry in batch]
                insert_missing(launchpad.db[collection], documents)
        insert_missing(launchpad.db.bno_campaigns, [header])
        store = CampaignStore(launchpad.db, header["_id"])
        # Only now do Fireworks become READY for workers.
        refresh_workflows(
            launchpad, get_workflow_filter(store.id) | {"state": {"$ne": "COMPLETED"}}
        )
        if directory.settings_file.exists() and not directory.campaign_name:
            directory.settings_file.replace(directory.path / "campaign-before-import.yaml")
        write_atomically(directory.settings_file, store.settings.model_dump_json(indent=2).encode())
        directory.write_campaign_name(name)
        launchpad.db.bno_imports.delete_one({"_id": store.id})
    return name


def is_archive(file: Path) -> bool:
    """Test only the first bytes, so that a damaged archive is reported as one."""
    with suppress(OSError, EOFError, zlib.error), gzip.open(file) as content:
        return content.read(13) == b'{"bno_export"'
    return False


def _write_archive(campaign: Campaign, path: Path) -> int:
    """Write Fireworks before outputs, so that none is COMPLETED without its output."""
    database, store = campaign.launchpad.db, campaign.store
    header = {"bno_export": FORMAT_VERSION, **database.bno_campaigns.find_one({"_id": store.id})}
    query = {"campaign": store.settings.name}
    entries = chain(
        [header],
        transfer.iter_fireworks_documents(campaign.launchpad, store.id),
        ((name, document) for name in UNIQUE_KEYS for document in database[name].find(query)),
    )
    document_count = 0
    with gzip.open(path, "wt", compresslevel=3, encoding="utf-8") as archive:
        for entry in entries:
            print(json_util.dumps(entry), file=archive)
            document_count += 1
        print(json.dumps(["end", {}]), file=archive)
    return document_count


def _scan_archive(file: Path) -> tuple[Document, range, range]:
    """Validate every line, and return the header, Firework id range and launch id range."""
    header = next(_iter_lines(file), None)
    if not isinstance(header, dict) or "bno_export" not in header:
        raise BnoError(f"{file} is not a file of `bno export`.")
    if header.pop("bno_export") > FORMAT_VERSION or header["schema_version"] > SCHEMA_VERSION:
        raise BnoError(f"{file} was written by a newer release of bno-workflows.")
    fw_ids: set[int] = set()
    launch_ids: set[int] = set()
    for collection, document in _iter_entries(file):
        fw_ids.update(*transfer.iter_fw_id_lists(document))
        if collection == "launches":
            launch_ids.add(document["launch_id"])
    return header, _get_id_range(fw_ids), _get_id_range(launch_ids)


def _get_id_range(ids: set[int]) -> range:
    return range(min(ids, default=1), max(ids, default=0) + 1)


def _iter_lines(file: Path) -> Iterator[Any]:
    try:
        with gzip.open(file, "rt", encoding="utf-8") as lines:
            yield from map(json_util.loads, lines)
    except (gzip.BadGzipFile, EOFError, ValueError, zlib.error) as error:
        raise BnoError(f"{file} is not a complete file of `bno export` ({error}).") from error


def _iter_entries(file: Path) -> Iterator[tuple[str, Document]]:
    collection = None
    for collection, document in islice(_iter_lines(file), 1, None):
        if collection in _COLLECTIONS:
            yield collection, document
    if collection != "end":
        raise BnoError(f"{file} is truncated: it has no end marker.")


def _get_id_offset(
    launchpad: LaunchPad, header: Document, file: Path, fw_ids: range, launch_ids: range
) -> transfer.IdOffset:
    """Store the offset until the import ends, so that a resumed import uses the same ids."""
    with file.open("rb") as content:
        checksum = hashlib.file_digest(content, "sha256").hexdigest()
    key = {"_id": header["_id"]}
    pending = launchpad.db.bno_imports.find_one(key)
    if pending and pending["checksum"] == checksum:
        return transfer.IdOffset(*pending["shift"])
    if pending or launchpad.db.bno_campaigns.find_one(key):
        raise BnoError(
            f"The database already contains the campaign {header['campaign']}"
            f"{', partly imported from another file' if pending else ''}. Nothing was changed."
        )
    offset = transfer.allocate_id_offset(launchpad, fw_ids, launch_ids)
    launchpad.db.bno_imports.insert_one(key | {"checksum": checksum, "shift": offset})
    return offset
