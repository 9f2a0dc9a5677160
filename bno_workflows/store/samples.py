"""A campaign's samples, calculated and imported."""

from collections.abc import Sequence
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

from pymongo import UpdateOne

from bno_workflows.config.settings import DiscoverySettings
from bno_workflows.properties.screening import apply_discovery_criteria
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.samples import Sample
from bno_workflows.store.base import BaseStore
from bno_workflows.store.collections import IMPORTED_ROW_REPEATS, SUMMARY_FIELDS, Document
from bno_workflows.store.crystal_names import get_sample_key, update_crystal_names
from bno_workflows.store.filters import get_projection
from bno_workflows.utils.hashing import compute_hash

VERIFIED_FILTER = {"verification.level": {"$gt": ""}}  # unlike $exists, this uses the index
_LARGE_FIELDS = ("structure", "elastic_tensor_gpa", "phonon_dos", "verification")
# These identify an imported row. Changing them requires a migration of `content_hash`.
_CONTENT_FIELDS = (
    "formula",
    "level",
    "energy_ev",
    "cohesive_energy_ev",
    "formation_energy_ev",
    "density_per_a3",
    "hardness_gpa",
    "bulk_modulus_gpa",
    "shear_modulus_gpa",
    "elastically_stable",
    "dynamically_stable",
)


def compute_content_hash(result: Result) -> str:
    """Hash the imported values of a standardized result, ignoring rounding errors."""

    def round_value(value: Any) -> Any:
        return round(value, 6) + 0.0 if isinstance(value, float) else value

    content = {field: round_value(getattr(result, field)) for field in _CONTENT_FIELDS}
    if result.structure:
        content["lattice"] = [
            [round_value(x) for x in vector] for vector in result.structure["lattice"]["matrix"]
        ]
        content["sites"] = [
            [site["species"][0]["element"], *(round_value(x) % 1 for x in site["abc"])]
            for site in result.structure["sites"]
        ]
    return compute_hash(content)


def build_sample_update(
    sample: Sample, thresholds: DiscoverySettings, fields: Document
) -> Document:
    """Build the update that stores `sample` and `fields`. `update_crystal_names` sets the name."""
    unverified_discovery = apply_discovery_criteria(sample, thresholds).discovery
    values = sample.model_dump(exclude={"name"}) | {"unverified_discovery": unverified_discovery}
    return {"$set": values | fields, "$min": {"crystal_key": get_sample_key(sample)}}


class SampleStore(BaseStore):
    def save_sample(self, sample: Sample) -> None:
        key = self._campaign_filter | {"formula": sample.formula, "repeat": sample.repeat}
        update = build_sample_update(sample, self.settings.discovery, self._common_fields)
        self._db.bno_samples.update_one(key, update, upsert=True)
        self._update_names([sample])

    def add_imported_samples(self, results: Sequence[tuple[str, Result]]) -> list[Sample]:
        """Finalize and store (source, result) pairs as samples of round 0, equal ones once."""
        from bno_workflows.properties.standardization import finalize_result  # slow to load

        thresholds = self.settings.discovery
        finalized = ((source, finalize_result(result, thresholds)) for source, result in results)
        by_hash = {compute_content_hash(result): (source, result) for source, result in finalized}
        query = self._campaign_filter | {"content_hash": {"$exists": True}}
        stored = list(self._db.bno_samples.find(query, ["formula", "repeat", "content_hash"]))
        stored.sort(key=itemgetter("repeat"))
        repeats = {document["content_hash"]: document["repeat"] for document in stored}
        last_repeats = {document["formula"]: document["repeat"] for document in stored}
        # Release 0.4.0 let imported structures take repeats in the range of the rows.
        in_range = {"$gte": IMPORTED_ROW_REPEATS.start, "$lt": IMPORTED_ROW_REPEATS.stop}
        query = self._campaign_filter | {"step": "search", "repeat": in_range}
        for step in self._db.bno_steps.find(query, ["formula", "repeat"]):
            last_repeats[step["formula"]] = max(
                last_repeats.get(step["formula"], 0), step["repeat"]
            )
        samples, writes = [], []
        for content_hash, (source, result) in by_hash.items():
            repeat = repeats.get(content_hash)
            if repeat is None:
                repeat = last_repeats.get(result.formula, IMPORTED_ROW_REPEATS.start - 1) + 1
                last_repeats[result.formula] = repeat
            values = result.model_dump(include=set(Result.model_fields))
            sample = Sample(**values, round=0, repeat=repeat, source=source)
            samples.append(sample)
            # If a concurrent import has taken this repeat, the write fails and replaces nothing.
            key = {"formula": result.formula, "repeat": repeat, "content_hash": content_hash}
            update = build_sample_update(sample, thresholds, self._common_fields)
            writes.append(UpdateOne(self._campaign_filter | key, update, upsert=True))
        if writes:
            self._db.bno_samples.bulk_write(writes)
            self._update_names(samples)
        return self.load_full_samples(samples)

    def _update_names(self, samples: Sequence[Sample]) -> None:
        reduced_formulas = list({sample.reduced_formula for sample in samples})
        query = self._campaign_filter | {"reduced_formula": {"$in": reduced_formulas}}
        update_crystal_names(self._db.bno_samples, query, list(map(get_sample_key, samples)))

    def get_summaries(self, *extra_fields: str, **filters: Any) -> list[Any]:
        """Return objects with only SUMMARY_FIELDS and `extra_fields`, ten times as fast."""
        defaults = dict.fromkeys([*SUMMARY_FIELDS, *extra_fields])
        projection = {"_id": 0} | {field: get_projection(field) for field in defaults}
        documents = self._db.bno_samples.find(self._campaign_filter | filters, projection)
        summaries = (SimpleNamespace(**defaults | document) for document in documents)
        return sorted(summaries, key=lambda summary: (summary.formula, summary.repeat))

    def load_full_samples(self, summaries: Sequence[Any]) -> list[Sample]:
        query = self._campaign_filter | {
            "formula": {"$in": list({summary.formula for summary in summaries})}
        }
        documents = {(d["formula"], d["repeat"]): d for d in self._db.bno_samples.find(query)}
        return [Sample.model_validate(documents[s.formula, s.repeat]) for s in summaries]

    def get_calculated_samples(
        self, *, include_large_fields: bool = True, **filters: Any
    ) -> list[Sample]:
        """Return the samples whose properties were not imported."""
        return self.get_samples(include_large_fields=include_large_fields, source=None, **filters)

    def get_samples(self, *, include_large_fields: bool = True, **filters: Any) -> list[Sample]:
        """Return samples in a fixed order, so that fits do not depend on the workers' timing.

        The large fields are structures, tensors, spectra and verifications.
        """
        projection = None if include_large_fields else dict.fromkeys(_LARGE_FIELDS, 0)
        documents = self._db.bno_samples.find(self._campaign_filter | filters, projection)
        return [Sample.model_validate(d) for d in documents.sort(["formula", "repeat"])]
