"""The campaign document, and the store that combines all of a campaign's collections."""

import json
from datetime import UTC, datetime
from math import inf
from typing import Self

from pymongo import ReturnDocument
from pymongo.database import Database

from bno_workflows import __version__
from bno_workflows.config.settings import MUTABLE_SETTINGS, Settings
from bno_workflows.errors import BnoError
from bno_workflows.schemas.base import SCHEMA_VERSION
from bno_workflows.store.collections import (
    Document,
    create_indexes,
    get_campaign_id,
    insert_missing,
)
from bno_workflows.store.jobs import JobStore
from bno_workflows.store.migrations import add_missing_settings, migrate_campaign
from bno_workflows.store.rounds import RoundStore
from bno_workflows.store.samples import SampleStore
from bno_workflows.store.steps import StepStore


def list_campaign_names(database: Database[Document]) -> list[str]:
    return sorted(database.bno_campaigns.distinct("campaign"))


class CampaignStore(RoundStore, StepStore, JobStore, SampleStore):
    def __init__(self, database: Database[Document], campaign_id: str) -> None:
        document = database.bno_campaigns.find_one({"_id": campaign_id})
        if document is None:
            raise BnoError("The database does not contain this campaign. Start it with `bno run`.")
        if document["schema_version"] > SCHEMA_VERSION:
            raise BnoError("This campaign was stored by a newer release of bno-workflows.")
        super().__init__(database, Settings.model_validate_json(json.dumps(document["settings"])))
        self.id = campaign_id
        self.levels: dict[str, str] = document["levels"]
        self._load_state(document)
        migrate_campaign(self._db, document, self.settings)

    @classmethod
    def create_campaign(
        cls, database: Database[Document], settings: Settings, levels: dict[str, str]
    ) -> Self:
        """Open the campaign named `settings.name`, first freezing `settings` if it is new."""
        campaign_id = get_campaign_id(settings.name)
        create_indexes(database)
        document = {
            "_id": campaign_id,
            "campaign": settings.name,
            "schema_version": SCHEMA_VERSION,
            "release": __version__,
            "created_at": datetime.now(UTC),
            "settings": settings.model_dump(mode="json"),
            "levels": levels,
        }
        insert_missing(database.bno_campaigns, [document])
        add_missing_settings(database, campaign_id, settings)
        return cls(database, campaign_id)

    def has_only_imported_data(self) -> bool:
        """Imported properties depend on no setting except the elements."""
        collections = self._db.bno_rounds, self._db.bno_jobs
        return not any(collection.find_one(self._campaign_filter) for collection in collections)

    def replace_settings(self, settings: Settings, levels: dict[str, str]) -> None:
        """Freeze other settings of the same name. It must have only imported data."""
        values = {"settings": settings.model_dump(mode="json"), "levels": levels}
        self._update_campaign({"$set": values})
        self.settings = settings
        self.levels = levels

    def delete_campaign(self) -> None:
        """Delete a campaign whose imported data have been copied to another."""
        self._db.bno_samples.delete_many(self._campaign_filter)
        self._db.bno_campaigns.delete_one({"_id": self.id})

    def list_differences(self, settings: Settings, levels: dict[str, str]) -> list[str]:
        return self.settings.list_differences(settings) or [
            f"the {role} level was {self.levels[role]}, is now {level}"
            for role, level in levels.items()
            if level != self.levels[role]
        ]

    def update_mutable_settings(self, settings: Settings) -> None:
        values = settings.model_dump(mode="json", include=MUTABLE_SETTINGS)
        self._update_campaign({"$set": {f"settings.{key}": v for key, v in values.items()}})
        self.settings = self.settings.updated(values)

    def add_core_hours(self, core_hours: float) -> None:
        self._update_campaign({"$inc": {"core_hours": core_hours}})

    def set_halt_reason(self, reason: str | None) -> None:
        self._update_campaign({"$set": {"halt_reason": reason}})

    def refresh_state(self) -> None:
        """Reload the attributes that other processes change."""
        self._load_state(self._db.bno_campaigns.find_one({"_id": self.id}) or {})

    def get_max_fw_id(self) -> int:
        fw_ids = self._db.bno_jobs.distinct("fw_ids", self._campaign_filter)
        fw_ids += self._db.bno_rounds.distinct("learning_fw_ids", self._campaign_filter)
        return max(fw_ids, default=0)

    def _update_campaign(self, update: Document) -> None:
        document = self._db.bno_campaigns.find_one_and_update(
            {"_id": self.id}, update, return_document=ReturnDocument.AFTER
        )
        assert document
        self._load_state(document)

    def _load_state(self, document: Document) -> None:
        self.core_hours: float = document.get("core_hours", 0.0)
        self.halt_reason: str | None = document.get("halt_reason")
        budget = document["settings"].get("max_core_hours") or inf
        self.is_budget_exhausted: bool = self.core_hours >= budget
