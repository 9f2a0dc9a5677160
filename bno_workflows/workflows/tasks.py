"""The Firetasks of a round. Each loads records, calls one science function and saves a record.

Users' LaunchPads store this module's path and class names, so neither may change. The science
is imported when a task runs, because `lpad` and `qlaunch` import this module too.
"""

import json
from typing import ClassVar

from fireworks import FWAction, explicit_serialize

from bno_workflows.calculators.base import Calculator
from bno_workflows.launchpad.state import has_children
from bno_workflows.learning.models import TrainingSet
from bno_workflows.properties.ranking import select_best_per_composition
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.search import FILE_ORIGIN, Candidate, SearchState
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.store.collections import Document
from bno_workflows.workflows.base import STRUCTURE_SPEC_KEY, CampaignTask, TaskContext
from bno_workflows.workflows.jobs import (
    create_import_jobs,
    create_verification_jobs,
    submit_jobs,
)
from bno_workflows.workflows.rounds import submit_learning_if_ready, submit_round
from bno_workflows.workflows.samples import publish_sample
from bno_workflows.workflows.step_cache import get_finished_output

_SUMMARY_FIELDS = {"level", "cohesive_energy_ev", "density_per_a3", "hardness_gpa", "reasons"}


@explicit_serialize
class SearchTask(CampaignTask):
    """Run one evolutionary search, resuming from its last stored generation."""

    required_params: ClassVar[list[str]] = ["formula", "round", "repeat"]

    def run_step(self, context: TaskContext) -> FWAction:
        from bno_workflows.search.backends import run_sample_search

        settings, level = context.store.settings, context.store.levels["search"]
        formula, repeat = self["formula"], self["repeat"]
        state = context.run_cached_search(
            (formula, repeat, "search"),
            [[settings.seed, repeat], level],
            (level, settings.search_calculator),
            lambda calculator, start: run_sample_search(
                calculator, formula, repeat, settings, start
            ),
        )
        enthalpies_ev = [candidate.enthalpy_ev for candidate in state.candidates]
        return FWAction(
            {"structures_tried": state.tried, "best_enthalpies_ev_per_atom": enthalpies_ev}
        )


class _PropertyTask(CampaignTask):
    required_params: ClassVar[list[str]] = ["formula", "round", "repeat"]
    optional_params: ClassVar[list[str]] = ["job"]  # set for an imported structure
    previous_step: ClassVar[str]
    step_name: ClassVar[str]

    def run_step(self, context: TaskContext) -> FWAction:
        store, formula = context.store, self["formula"]
        repeat = self["repeat"] or _store_input_structure(context)
        step_input = get_finished_output(store, (formula, repeat, self.previous_step))
        output = context.run_cached_step(
            (formula, repeat, self.step_name),
            step_input,
            (store.levels["properties"], store.settings.calculator),
            lambda calculator: self.calculate_result(store, calculator, step_input),
        )
        if self.step_name == "phonon":
            publish_sample(store, formula, repeat, self["round"])
        if "job" in self:
            store.end_job_step(self["job"], self.step_name)
        result = Result.model_validate(output)
        action = FWAction(result.model_dump(include=_SUMMARY_FIELDS))
        if context.is_standalone:
            from bno_workflows.properties.standardization import finalize_result

            action.update_spec = _build_child_spec(
                finalize_result(result, store.settings.discovery)
            )
        return action

    def calculate_result(
        self, store: CampaignStore, calculator: Calculator, step_input: Document
    ) -> Result:
        raise NotImplementedError


@explicit_serialize
class RelaxTask(_PropertyTask):
    """Relax the structure that a search has selected, at zero pressure."""

    previous_step = "search"
    step_name = "relax"

    def calculate_result(
        self, store: CampaignStore, calculator: Calculator, step_input: Document
    ) -> Result:
        from bno_workflows.properties.pipeline import create_empty_result, relax_candidate
        from bno_workflows.search.backends import get_search_level

        settings, state = store.settings, SearchState.model_validate(step_input)
        if not state.candidates:
            return create_empty_result(calculator, self["formula"], settings)
        # An imported search has its own level and pressure.
        level = step_input.get("level") or get_search_level(store.levels["search"], settings)
        pressure_gpa = step_input.get("pressure_gpa", settings.search.pressure_gpa)
        candidate = state.candidates[state.chosen]
        return relax_candidate(calculator, candidate, level, pressure_gpa, settings)


@explicit_serialize
class ElasticTask(_PropertyTask):
    """Calculate the elastic tensor, moduli and hardness."""

    previous_step = "relax"
    step_name = "elastic"

    def calculate_result(
        self, store: CampaignStore, calculator: Calculator, step_input: Document
    ) -> Result:
        from bno_workflows.properties.pipeline import add_elasticity

        return add_elasticity(calculator, Result.model_validate(step_input), store.settings)


@explicit_serialize
class PhononTask(_PropertyTask):
    """Calculate phonons, and store the sample."""

    previous_step = "elastic"
    step_name = "phonon"

    def calculate_result(
        self, store: CampaignStore, calculator: Calculator, step_input: Document
    ) -> Result:
        from bno_workflows.properties.pipeline import add_phonons

        return add_phonons(calculator, Result.model_validate(step_input), store.settings)


@explicit_serialize
class RecordTask(CampaignTask):
    """Mark a composition done, and pass its samples to child Fireworks.

    The last one of a round adds the ML workflow.
    """

    required_params: ClassVar[list[str]] = ["formula", "round"]
    is_budget_limited = False

    def run_step(self, context: TaskContext) -> FWAction:
        store, action = context.store, FWAction()
        if context.is_standalone or has_children(context.launchpad, self.fw_id):
            repeats = list(range(1, store.settings.search.repeats + 1))
            if STRUCTURE_SPEC_KEY in context.spec:
                repeats = [_store_input_structure(context)]
            samples = store.get_samples(formula=self["formula"], repeat={"$in": repeats})
            action.update_spec = _build_child_spec(select_best_per_composition(samples)[0])
            action.update_spec["results"] = [sample.model_dump() for sample in samples]
        if not context.is_standalone:
            store.end_composition(self["formula"], "done")
            is_complete = submit_learning_if_ready(context.launchpad, store, self["round"])
            action.stored_data = {"round_complete": is_complete}
        return action


@explicit_serialize
class LearnTask(CampaignTask):
    """Refit the models, store the decision once, and add the next round or the verifications."""

    required_params: ClassVar[list[str]] = ["round"]
    is_budget_limited = False

    def run_step(self, context: TaskContext) -> FWAction:
        from bno_workflows.learning.acquisition import decide_next_round

        store, number = context.store, self["round"]
        if store.get_round(number).decision is None:
            round_filter: Document = {"round": {"$lte": number}}
            evaluated = {
                composition.formula for composition in store.get_compositions(**round_filter)
            }
            samples = store.get_samples(include_large_fields=False, **round_filter)
            store.set_decision(
                number, decide_next_round(samples, evaluated, number, store.settings)
            )
        decision = store.get_round(number).decision  # a concurrent launch may have stored it
        assert decision is not None
        formulas = [prediction.formula for prediction in decision.choices]
        if formulas:
            submit_round(context.launchpad, store, number + 1, formulas)
        elif store.settings.verify.depth != "none":
            jobs = create_verification_jobs(store, [], store.settings)
            submit_jobs(context.launchpad, store, jobs)
        return FWAction({"next_round": formulas, "stop_reason": decision.stop_reason})


@explicit_serialize
class ScoreTask(CampaignTask):
    """Cross-validate the models, concurrently with the next round's searches."""

    required_params: ClassVar[list[str]] = ["round"]
    is_budget_limited = False

    def run_step(self, context: TaskContext) -> FWAction:
        from bno_workflows.learning.cross_validation import score_models

        store = context.store
        samples = store.get_calculated_samples(
            include_large_fields=False, round={"$lte": self["round"]}
        )
        scores = score_models(TrainingSet.from_samples(samples, store.settings), store.settings)
        store.set_scores(self["round"], scores)
        return FWAction({"pearson_r": {target: s.model_dump() for target, s in scores.items()}})


def _store_input_structure(context: TaskContext) -> int:
    """Store the structure of a standalone workflow as an imported one, and return its repeat."""
    structure = json.loads(context.spec[STRUCTURE_SPEC_KEY])
    candidate = Candidate(structure=structure, enthalpy_ev=0, origin=FILE_ORIGIN)
    return create_import_jobs(context.store, [candidate], "imported", None)[0].repeat


def _build_child_spec(result: Result) -> Document:
    return {"structure": result.structure, "result": result.model_dump()}
