"""The collections, their keys and indexes, and idempotent insertion."""

import hashlib
from collections.abc import Sequence
from typing import Any

from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import BulkWriteError

DUPLICATE_KEY = 11000
# The repeats of imported properties. Searches and imported structures use all others.
IMPORTED_ROW_REPEATS = range(1001, 1_000_001)
Document = dict[str, Any]

# Every collection but `bno_campaigns`, each before those that it refers to.
UNIQUE_KEYS = {
    "bno_rounds": ("round",),
    "bno_compositions": ("formula",),
    "bno_jobs": ("job_id",),
    "bno_samples": ("formula", "repeat"),
    "bno_steps": ("formula", "repeat", "step"),
    "bno_labels": ("level", "structure_hash"),
}
# The fields that rank, count and map samples. An index covers them.
SUMMARY_FIELDS = (
    "formula",
    "repeat",
    "level",
    "round",
    "discovery",
    "finalist",
    "elastically_stable",
    "hardness_gpa",
    "cohesive_energy_ev",
    "name",
    "known_phase",
)


def get_campaign_id(name: str) -> str:
    """Specs contain this id, since FireWorks would convert a name that looks like a date."""
    return "bno-" + hashlib.sha256(name.encode()).hexdigest()[:12]


def insert_missing(collection: Collection[Document], documents: Sequence[Document]) -> None:
    """Insert the documents whose unique keys do not exist yet."""
    try:
        if documents:
            collection.insert_many(documents, ordered=False)
    except BulkWriteError as error:
        if {item["code"] for item in error.details["writeErrors"]} != {DUPLICATE_KEY}:
            raise


def create_indexes(database: Database[Document]) -> None:
    for collection, keys in UNIQUE_KEYS.items():
        database[collection].create_index(["campaign", *keys], unique=True)
    database.bno_compositions.create_index(["campaign", "state", "round"])
    database.bno_jobs.create_index(["campaign", "kind", "reduced_formula"])
    database.bno_samples.create_index(["campaign", "reduced_formula"])
    database.bno_samples.create_index(["campaign", *SUMMARY_FIELDS], name="summary")
    database.bno_samples.create_index(["campaign", "name"])
    database.bno_samples.create_index(["campaign", "finalist", "hardness_gpa"])
    database.bno_samples.create_index(["campaign", "verification.level"])
    database.bno_steps.create_index(["campaign", "seconds", "force_seconds"])
