"""Grouping of samples that are the same crystal, and the name of each group.

A crystal is named after the known phase that it matches, else after the first cell whose best
sample it is (B9N7O3), else after its first sample (B9N7O3-2). Names depend only on the stored
samples, and not on the order in which workers stored them.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache
from types import SimpleNamespace
from typing import Any

from pymongo import UpdateOne
from pymongo.collection import Collection as MongoCollection

from bno_workflows.properties.ranking import get_chronology_key, get_selection_key
from bno_workflows.store.collections import SUMMARY_FIELDS, Document

# Within one level of theory. The first two only select the pairs whose structures are compared.
MAX_ENERGY_DIFFERENCE_EV = 0.002
MAX_RELATIVE_DENSITY_DIFFERENCE = 0.01
MAX_STRAIN = 0.02
MAX_DISPLACEMENT_A = 0.05
_FIELDS = (
    *SUMMARY_FIELDS,
    "reduced_formula",
    "energy_ev",
    "density_per_a3",
    "space_group",
    "crystal_key",
    "unverified_discovery",
)


def get_sample_key(sample: Any) -> str:
    return f"{sample.formula}-{sample.repeat}"


def update_crystal_names(
    collection: MongoCollection[Document], query: Document, changed_keys: Collection[str] = ()
) -> None:
    """Name the samples of `query`, which must select all samples of their reduced formulas.

    Concurrent calls converge without a lock: `crystal_key` only decreases, and each call repeats
    until the stored names are those that it computes.
    """
    pending_keys, match_samples = set(changed_keys), _create_matcher(collection)
    while True:
        groups = defaultdict(list)
        for document in collection.find(query, _FIELDS):
            sample = SimpleNamespace(**dict.fromkeys(_FIELDS) | document)
            if sample.crystal_key is None:  # not migrated yet
                continue
            groups[sample.level, sample.reduced_formula].append(sample)
            if sample.name is None:
                pending_keys.add(get_sample_key(sample))
        key_updates, name_updates = [], []
        for samples in groups.values():
            merged_keys = _merge_duplicates(samples, pending_keys, match_samples)
            for sample in samples:
                if (key := merged_keys[sample.crystal_key]) != sample.crystal_key:
                    sample.crystal_key = key
                    key_updates += [UpdateOne({"_id": sample._id}, {"$min": {"crystal_key": key}})]
            names = _select_names(samples)
            for sample in samples:
                if (name := sample.known_phase or names[sample.crystal_key]) != sample.name:
                    name_updates += [UpdateOne({"_id": sample._id}, {"$set": {"name": name}})]
        if not (key_updates or name_updates):
            return
        # Names last: a sample without one is matched again after an interruption.
        collection.bulk_write([*key_updates, *name_updates])


def _create_matcher(collection: MongoCollection[Document]) -> Callable[[Any, Any], bool]:
    """Return a function that compares the structures of two documents, by `_id`."""
    from bno_workflows.structure.crystal import Crystal  # these load SciPy and spglib
    from bno_workflows.structure.matching import (
        have_same_coordinates,
        match_crystals,
        reduce_for_matching,
    )

    @cache
    def load_cell(document_id: Any) -> Crystal:
        (document,) = collection.find({"_id": document_id}, ["structure"])
        return Crystal.from_dict(document["structure"])

    @cache
    def match_documents(first_id: Any, second_id: Any) -> bool:
        first, second = load_cell(first_id), load_cell(second_id)
        if have_same_coordinates(first, second):  # as the standard cells of one crystal usually do
            return True
        cells = reduce_for_matching(first), reduce_for_matching(second)
        return match_crystals(*cells, MAX_STRAIN, MAX_DISPLACEMENT_A)

    return match_documents


def _merge_duplicates(
    samples: list[Any], pending_keys: set[str], match_samples: Callable[[Any, Any], bool]
) -> dict[str, str]:
    """Map each `crystal_key` to the smallest one of the same crystal."""
    pending = {s.crystal_key for s in samples if get_sample_key(s) in pending_keys}
    representatives = {
        sample.crystal_key: sample
        for sample in samples
        if sample.space_group and not sample.known_phase and _get_energy_ev(sample) is not None
    }
    clusters: list[list[Any]] = []
    window_start = 0
    for sample in sorted(representatives.values(), key=_get_energy_ev):
        min_energy_ev = _get_energy_ev(sample) - MAX_ENERGY_DIFFERENCE_EV
        while clusters[window_start:] and _get_energy_ev(clusters[window_start][0]) < min_energy_ev:
            window_start += 1
        for cluster in clusters[window_start:]:
            first = cluster[0]
            density_difference = abs(sample.density_per_a3 / first.density_per_a3 - 1)
            if (
                {sample.crystal_key, first.crystal_key} & pending
                and density_difference < MAX_RELATIVE_DENSITY_DIFFERENCE
                and match_samples(first._id, sample._id)
            ):
                cluster.append(sample)
                break
        else:
            clusters.append([sample])
    merged_keys = {sample.crystal_key: sample.crystal_key for sample in samples}
    for cluster in clusters:
        keys = [sample.crystal_key for sample in cluster]
        merged_keys |= dict.fromkeys(keys, min(keys))
    return merged_keys


def _get_energy_ev(sample: Any) -> Any:
    return sample.energy_ev if sample.cohesive_energy_ev is None else -sample.cohesive_energy_ev


def _select_names(samples: list[Any]) -> dict[str, str]:
    """Map each `crystal_key` to a name."""
    samples = sorted(samples, key=get_chronology_key)
    best_by_formula: dict[str, Any] = {}
    for sample in samples:
        # Neither a verification nor an import may hand a name over to another crystal.
        sample.discovery = sample.unverified_discovery
        best = best_by_formula.setdefault(sample.formula, sample)
        if sample.round and get_selection_key(sample) >= get_selection_key(best):
            best_by_formula[sample.formula] = sample
    reserved_names = {sample.known_phase for sample in samples}
    names: dict[str, str] = {}
    for formula, sample in best_by_formula.items():
        if formula not in reserved_names:
            names.setdefault(sample.crystal_key, formula)
    for sample in samples:
        name = get_sample_key(sample)
        names.setdefault(sample.crystal_key, f"{name}-new" if name in reserved_names else name)
    return names
