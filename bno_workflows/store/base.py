"""The base class of the stores of each collection."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pymongo import WriteConcern
from pymongo.database import Database

from bno_workflows.config.settings import Settings
from bno_workflows.schemas.base import SCHEMA_VERSION
from bno_workflows.store.collections import Document


class BaseStore:
    """Access to one campaign's documents. Every write is idempotent."""

    def __init__(self, database: Database[Document], settings: Settings) -> None:
        # A Firework must never be COMPLETED when a crash has lost its output.
        write_concern = WriteConcern(**database.write_concern.document | {"j": True})
        self._db = database.with_options(write_concern=write_concern)
        self.settings = settings
        self._campaign_filter: Document = {"campaign": settings.name}
        self._common_fields = self._campaign_filter | {"schema_version": SCHEMA_VERSION}

    def count_by_fields(self, collection: str, keys: Sequence[str], **query: Any) -> Counter[tuple]:
        """Count the matching documents for each combination of values of `keys`."""
        group = {"_id": [f"${key}" for key in keys], "count": {"$sum": 1}}
        pipeline = [{"$match": self._campaign_filter | query}, {"$group": group}]
        groups = self._db[collection].aggregate(pipeline)
        return Counter({tuple(group["_id"]): group["count"] for group in groups})
