"""Selection of the samples to list, and of the level of theory to show."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from bno_workflows.errors import BnoError
from bno_workflows.properties.ranking import rank_samples, select_distinct_crystals, sort_samples
from bno_workflows.schemas.samples import Sample
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.store.filters import parse_conditions, validate_field
from bno_workflows.store.samples import VERIFIED_FILTER

_NOTABLE_FILTER = {"$or": [{"finalist": True}, {"known_phase": {"$gt": ""}}, VERIFIED_FILTER]}


class SampleSelection(NamedTuple):
    samples: list[Sample]
    total_count: int  # without the limit


def select_samples(
    store: CampaignStore,
    conditions: Iterable[str] = (),
    *,
    all_samples: bool = False,
    notable_only: bool = False,
    sort: str | None = None,
    limit: int | None = None,
) -> SampleSelection:
    """Select the distinct crystals, or all samples, that meet all `conditions`.

    The notable samples are the finalists, the known phases and the verified samples.
    """
    query = parse_conditions(conditions)
    if notable_only:
        query |= _NOTABLE_FILTER
    sort_fields = [validate_field(sort.removeprefix("-"))] if sort else []
    summaries = store.get_summaries(*sort_fields, **query)
    summaries = rank_samples(summaries) if all_samples else select_distinct_crystals(summaries)
    if sort:
        summaries = sort_samples(summaries, sort_fields[0], descending=sort.startswith("-"))
    return SampleSelection(store.load_full_samples(summaries[:limit]), len(summaries))


def count_samples_by_level(store: CampaignStore) -> Counter[str]:
    counts = store.count_by_fields("bno_samples", ["level"])
    return Counter({level: count for (level,), count in counts.items()})


def select_level(store: CampaignStore, sample_counts: Counter[str], requested: str | None) -> str:
    """Select one key of `sample_counts`: `requested`, else the campaign's, else the largest."""
    campaign_level = store.levels["properties"]
    levels = sorted(sample_counts, key=lambda x: (x != campaign_level, -sample_counts[x], x))
    if requested and requested not in levels:
        raise BnoError(f"The available levels are {', '.join(levels)}, and not {requested}.")
    return requested or levels[0]
