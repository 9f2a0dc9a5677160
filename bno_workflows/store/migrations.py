"""Upgrades of what earlier releases stored. Each is idempotent and can be interrupted."""

from itertools import batched

from pymongo import UpdateOne
from pymongo.database import Database

from bno_workflows.config.settings import MUTABLE_SETTINGS, Settings
from bno_workflows.schemas.base import SCHEMA_VERSION
from bno_workflows.schemas.samples import Sample
from bno_workflows.store.collections import Document, create_indexes
from bno_workflows.store.crystal_names import update_crystal_names
from bno_workflows.store.samples import build_sample_update, compute_content_hash

BATCH_SIZE = 200


def add_missing_settings(
    database: Database[Document], campaign_id: str, settings: Settings
) -> None:
    """Freeze the settings that the campaign's release did not have."""
    (campaign,) = database.bno_campaigns.find({"_id": campaign_id})
    stored, missing = campaign["settings"], {}
    for name, value in settings.model_dump(mode="json", exclude=MUTABLE_SETTINGS).items():
        if name not in stored:
            missing[f"settings.{name}"] = value
        elif isinstance(value, dict) and isinstance(stored[name], dict):
            # Keys below those of a section are the user's, so they are never missing.
            for key in value.keys() - stored[name].keys():
                missing[f"settings.{name}.{key}"] = value[key]
    if missing:
        database.bno_campaigns.update_one({"_id": campaign_id}, {"$set": missing})


def migrate_campaign(database: Database[Document], campaign: Document, settings: Settings) -> None:
    """Migrate the samples to the current schema. Steps are unchanged, since they are hashed."""
    if campaign["schema_version"] < SCHEMA_VERSION:
        create_indexes(database)
        # The version comes first, so that an earlier release stops opening the campaign.
        known_phases = [str(path) for path in settings.discovery.known_phases]
        values = {"schema_version": SCHEMA_VERSION, "settings.discovery.known_phases": known_phases}
        database.bno_campaigns.update_one({"_id": campaign["_id"]}, {"$set": values})
    # A sample gets its name last. This also finds what a running task of an earlier release stored.
    campaign_filter = {"campaign": settings.name}
    reduced_formulas = database.bno_samples.distinct(
        "reduced_formula", campaign_filter | {"name": None}
    )
    for batch in batched(reduced_formulas, BATCH_SIZE, strict=False):
        query = campaign_filter | {"reduced_formula": {"$in": batch}}
        _finalize_samples(database, query, settings)
        update_crystal_names(database.bno_samples, query)


def _finalize_samples(database: Database[Document], query: Document, settings: Settings) -> None:
    outdated = {"schema_version": {"$lt": SCHEMA_VERSION}}
    while documents := list(database.bno_samples.find(query | outdated, limit=BATCH_SIZE)):
        from bno_workflows.properties.standardization import finalize_sample  # slow to load

        writes = []
        for document in documents:
            sample = Sample.model_validate(document)
            sample = finalize_sample(sample, sample.verification, settings.discovery)
            fields: Document = {"schema_version": SCHEMA_VERSION}
            if "content_hash" in document:
                fields["content_hash"] = compute_content_hash(sample)
            # The filter protects a sample that a worker has stored in the meantime.
            update = build_sample_update(sample, settings.discovery, fields)
            writes.append(UpdateOne({"_id": document["_id"]} | outdated, update))
        database.bno_samples.bulk_write(writes)
