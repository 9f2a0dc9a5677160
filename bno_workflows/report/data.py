"""The data of a report, read from the database at one time."""

from dataclasses import dataclass
from functools import cached_property

from bno_workflows.config.settings import Settings
from bno_workflows.learning.models import Models, TrainingSet
from bno_workflows.properties.ranking import (
    rank_samples,
    select_best_per_composition,
    select_distinct_crystals,
)
from bno_workflows.properties.standardization import standardize_electronic_structure
from bno_workflows.schemas.jobs import Job
from bno_workflows.schemas.learning import Decision
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.samples import Sample
from bno_workflows.schemas.status import CampaignStatus
from bno_workflows.schemas.verification import ElectronicStructure
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.store.queries import select_samples
from bno_workflows.store.status import get_campaign_status
from bno_workflows.structure.crystal import Crystal

# The columns of an imported table that the models and the thresholds need, by field.
REQUIRED_COLUMNS = {
    "cohesive_energy_ev": "cohesive_energy",
    "density_per_a3": "density",
    "hardness_gpa": "hardness",
}


@dataclass(frozen=True)
class Finalist:
    sample: Sample
    search_progress: dict[int, list[list[float]]]  # of its composition, by repeat
    electronic: ElectronicStructure | None

    @classmethod
    def from_store(cls, store: CampaignStore, sample: Sample) -> Finalist:
        search_progress, electronic = {}, None
        if not sample.source:
            for repeat in range(1, store.settings.search.repeats + 1):
                state = store.get_step_output(sample.formula, repeat, "search") or {}
                if state.get("progress"):
                    search_progress[repeat] = state["progress"]
        if (
            (verification := sample.verification)
            and verification.electronic
            and verification.result
        ):
            filters = {"reduced_formula": sample.reduced_formula, "level": verification.level}
            for job in store.get_verification_jobs(steps="electronic", **filters):
                relaxed = store.get_step_output(*job.get_step_key("relax"))
                if relaxed and relaxed["energy_ev"] == verification.result.energy_ev:
                    electronic = electronic or load_electronic_structure(store, job)
        return cls(sample, search_progress, electronic)

    @property
    def displayed_result(self) -> Result:
        """The verification's result if it has relaxed the structure, else the sample."""
        verified = self.sample.verification and self.sample.verification.result
        return verified if verified and verified.converged else self.sample


def load_electronic_structure(store: CampaignStore, job: Job) -> ElectronicStructure | None:
    """Load a job's electronic structure, referred to the standard cell."""
    output = store.get_step_output(*job.get_step_key("electronic"))
    relaxed = store.get_step_output(*job.get_step_key("relax"))
    if not (output and relaxed):
        return None
    electronic = ElectronicStructure.model_validate(output)
    return standardize_electronic_structure(electronic, Crystal.from_dict(relaxed["structure"]))


@dataclass(frozen=True, eq=False)
class ReportData:
    """The data of one level. The samples in `samples` lack structures and spectra."""

    settings: Settings
    level: str
    status: CampaignStatus | None  # None for an imported level
    samples: list[Sample]
    table_samples: list[Sample]  # the notable crystals, or every row of an imported level
    finalists: list[Finalist]
    decisions: dict[int, Decision]  # by the round that they started

    @classmethod
    def from_store(cls, store: CampaignStore, level: str, sheet_count: int) -> ReportData:
        notable = select_samples(store, [f"level=={level}"], notable_only=True).samples
        candidates = [s for s in notable if s.structure and (s.finalist or s.verification)]
        finalists = [
            Finalist.from_store(store, sample)
            for index, sample in enumerate(candidates)
            if index < sheet_count or (sample.verification and sample.verification.result)
        ]
        samples = store.get_samples(include_large_fields=False, level=level)
        if level != store.levels["properties"]:
            return cls(store.settings, level, None, samples, rank_samples(samples), finalists, {})
        rounds = [store.get_round(summary.round) for summary in store.get_rounds()]
        decisions = {r.round + 1: r.decision for r in rounds if r.decision}
        status = get_campaign_status(store)
        return cls(store.settings, level, status, samples, notable, finalists, decisions)

    @cached_property
    def best_per_composition(self) -> list[Sample]:
        return select_best_per_composition(self.samples)

    @cached_property
    def crystals(self) -> list[Sample]:
        return select_distinct_crystals(self.samples)

    @cached_property
    def missing_value_counts(self) -> dict[str, int]:
        """For each required column, the number of imported rows that lack it, if any do."""
        imported = [sample for sample in self.samples if sample.source]
        counts = {
            column: sum(getattr(sample, field) is None for sample in imported)
            for field, column in REQUIRED_COLUMNS.items()
        }
        return {column: count for column, count in counts.items() if count}

    @cached_property
    def round_numbers(self) -> list[int]:
        return sorted({sample.round for sample in self.samples})

    @cached_property
    def training_set(self) -> TrainingSet:
        return TrainingSet.from_samples(self.samples, self.settings)

    @cached_property
    def models(self) -> Models | None:
        return Models(self.training_set, self.settings) if len(self.training_set.targets) else None
