"""The Firetasks of jobs: verification, labeling, and the variable-composition search.

Users' LaunchPads store this module's path and class names, so neither may change.
"""

from typing import ClassVar

from fireworks import FWAction, explicit_serialize

from bno_workflows.calculators.base import Calculator
from bno_workflows.schemas.base import Record
from bno_workflows.schemas.jobs import Job
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.training import SelectedStructures
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.store.collections import Document
from bno_workflows.structure.crystal import Crystal
from bno_workflows.workflows.base import CampaignTask, Level, TaskContext
from bno_workflows.workflows.jobs import create_import_jobs, submit_jobs
from bno_workflows.workflows.samples import publish_sample
from bno_workflows.workflows.step_cache import get_finished_output

_SUMMARY_FIELDS = {
    "converged",
    "cohesive_energy_ev",
    "hardness_gpa",
    "largest_force_ev_per_a",
    "largest_stress_gpa",
    "gap_ev",
    "pbe_gap_ev",
    "mbj_gap_ev",
    "energy_ev_per_cell",
}
_PREVIOUS_VERIFY_STEPS = {"electronic": "relax", "elastic": "relax", "phonon": "elastic"}


class _JobTask(CampaignTask):
    required_params: ClassVar[list[str]] = ["job", "step"]

    def run_step(self, context: TaskContext) -> FWAction:
        store = context.store
        (job,) = store.get_jobs(job_id=self["job"])
        step_input = self.load_input(store, job)
        output = context.run_cached_step(
            job.get_step_key(self["step"]),
            step_input,
            self.get_level(store, job),
            lambda calculator: self.calculate_output(store, job, calculator, step_input),
        )
        self.publish_output(store)
        store.end_job_step(job.job_id, self["step"])
        return FWAction({k: value for k, value in (output or {}).items() if k in _SUMMARY_FIELDS})

    def get_level(self, store: CampaignStore, job: Job) -> Level:
        return job.level, job.calculator

    def load_input(self, store: CampaignStore, job: Job) -> Document:
        raise NotImplementedError

    def calculate_output(
        self, store: CampaignStore, job: Job, calculator: Calculator, step_input: Document
    ) -> Record | None:
        """Return None if there is nothing to calculate."""
        raise NotImplementedError

    def publish_output(self, store: CampaignStore) -> None:
        """Update the records that derive from this step."""


@explicit_serialize
class VerifyTask(_JobTask):
    """Run one step of a verification, and update the samples that it applies to."""

    def load_input(self, store: CampaignStore, job: Job) -> Document:
        if previous_step := _PREVIOUS_VERIFY_STEPS.get(self["step"]):
            return get_finished_output(store, job.get_step_key(previous_step))
        return get_finished_output(store, (job.formula, job.repeat, "phonon"))

    def calculate_output(
        self, store: CampaignStore, job: Job, calculator: Calculator, step_input: Document
    ) -> Record | None:
        from bno_workflows.properties import pipeline, verification

        result = Result.model_validate(step_input)
        # `properties.phonons` selects samples in the rounds, and does not limit a verification.
        settings = store.settings.updated({"properties": {"phonons": "stable"}})
        is_campaign_level = job.level == store.levels["properties"]
        match self["step"]:
            case "check":
                return verification.run_single_point(calculator, result)
            case "electronic":
                return verification.compute_result_electronic_structure(calculator, result)
            case "relax" | "elastic" if is_campaign_level:
                return result
            case "phonon" if is_campaign_level and result.dynamically_stable is not None:
                return result
            case "relax":
                crystal = verification.get_starting_cell(result)
                return pipeline.run_relaxation(calculator, crystal, settings)
            case "elastic":
                return pipeline.add_elasticity(calculator, result, settings)
        return pipeline.add_phonons(calculator, result, settings)

    def publish_output(self, store: CampaignStore) -> None:
        (job,) = store.get_verification_jobs(job_id=self["job"])
        for sample in store.get_calculated_samples(
            include_large_fields=False, reduced_formula=job.reduced_formula
        ):
            if job.matches_result(sample):
                publish_sample(store, sample.formula, sample.repeat, sample.round)


@explicit_serialize
class ChooseTask(_JobTask):
    """Search one composition with the potential, and select the structures to label."""

    def get_level(self, store: CampaignStore, job: Job) -> Level:
        return store.levels["search"], store.settings.search_calculator

    def load_input(self, store: CampaignStore, job: Job) -> Document:
        return {"labels": len(job.steps) - 1, "level": store.levels["search"]}

    def calculate_output(
        self, store: CampaignStore, job: Job, calculator: Calculator, step_input: Document
    ) -> Record:
        from bno_workflows.training.active_learning import select_for_labeling

        settings = store.settings
        crystals = select_for_labeling(
            calculator,
            job.formula,
            settings.search,
            step_input["labels"],
            [settings.seed, job.repeat],
        )
        return SelectedStructures(structures=[crystal.as_dict() for crystal in crystals])


@explicit_serialize
class LabelTask(_JobTask):
    """Label one selected structure."""

    def load_input(self, store: CampaignStore, job: Job) -> Document:
        index = job.steps.index(self["step"]) - 1
        structures = get_finished_output(store, job.get_step_key("choose"))["structures"]
        return structures[index] if index < len(structures) else {}

    def calculate_output(
        self, store: CampaignStore, job: Job, calculator: Calculator, step_input: Document
    ) -> Record | None:
        from bno_workflows.training.labels import compute_label

        return compute_label(calculator, Crystal.from_dict(step_input)) if step_input else None


@explicit_serialize
class VariableSearchTask(CampaignTask):
    """Search all of the campaign's compositions at once, and import the best structures."""

    required_params: ClassVar[list[str]] = ["job", "step"]

    def run_step(self, context: TaskContext) -> FWAction:
        from bno_workflows.search.backends import get_search_level, run_search

        store, settings = context.store, context.store.settings
        (job,) = store.get_jobs(job_id=self["job"])
        state = context.run_cached_search(
            (job.formula, job.repeat, "search"),
            job.level,
            (job.level, job.calculator),
            lambda calculator, start: run_search(calculator, None, job.repeat, settings, start),
        )
        level = get_search_level(job.level, settings)
        jobs = create_import_jobs(store, state.candidates, level, settings.search.pressure_gpa)
        submit_jobs(context.launchpad, store, jobs)
        store.end_job_step(job.job_id, self["step"])
        formulas = [import_job.formula for import_job in jobs]
        return FWAction({"structures_tried": state.tried, "imported": formulas})
