"""The order and the categories in which samples are listed."""

from collections.abc import Iterable, Sequence
from math import inf
from operator import attrgetter

from bno_workflows.schemas.samples import Sample


def rank_samples(samples: Iterable[Sample]) -> list[Sample]:
    """Sort discoveries first, then other finalists, then the rest; each group hardest first."""
    return sorted(
        samples,
        key=lambda sample: (sample.discovery, sample.finalist, sample.hardness_gpa or 0),
        reverse=True,
    )


def select_best_per_composition(samples: Iterable[Sample]) -> list[Sample]:
    """Select one sample per level and formula: the most stable of equal screening results."""
    ascending = sorted(samples, key=get_selection_key)
    return rank_samples({(sample.level, sample.formula): sample for sample in ascending}.values())


def select_distinct_crystals(samples: Sequence[Sample]) -> list[Sample]:
    """Select each composition's best sample and the known phases, with each crystal once."""
    known_phases = [sample for sample in samples if sample.known_phase]
    candidates = sorted(
        [*select_best_per_composition(samples), *known_phases],
        key=lambda sample: (not sample.discovery, not sample.finalist, get_chronology_key(sample)),
    )
    crystals: dict[tuple[str, str], Sample] = {}
    for sample in candidates:
        crystals.setdefault((sample.level, sample.name or sample.formula), sample)
    return rank_samples(crystals.values())


def get_selection_key(sample: Sample) -> tuple[bool, bool, bool, float]:
    is_stable = bool(sample.elastically_stable)
    return sample.discovery, sample.finalist, is_stable, sample.cohesive_energy_ev or 0


def get_chronology_key(sample: Sample) -> tuple[float, int, str, int]:
    """Order by round, with imports last, and then shorter formulas first."""
    return sample.round or inf, len(sample.formula), sample.formula, sample.repeat


def sort_samples(samples: Sequence[Sample], field: str, *, descending: bool) -> list[Sample]:
    """Sort by `field`, with missing values last."""
    with_value = [sample for sample in samples if getattr(sample, field) is not None]
    with_value.sort(key=attrgetter(field), reverse=descending)
    return with_value + [sample for sample in samples if getattr(sample, field) is None]


def classify_sample(sample: Sample) -> str:
    if sample.known_phase:
        return "known"
    if sample.discovery:
        return "discovery"
    if sample.finalist:
        return "finalist"
    return "stable" if sample.elastically_stable else "unstable"
