"""The base class of all Firetasks, and the context in which they run."""

import json
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import ClassVar

from fireworks import FiretaskBase, FWAction, LaunchPad

from bno_workflows.calculators.base import Calculator
from bno_workflows.calculators.factory import create_calculator, resolve_bundled_potential
from bno_workflows.config.settings import CalculatorSettings, Settings
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import BnoError, SetupError
from bno_workflows.launchpad.failures import TaskError
from bno_workflows.launchpad.pause import pause_fireworks
from bno_workflows.schemas.base import Record
from bno_workflows.schemas.search import SearchState
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.store.collections import Document
from bno_workflows.utils.resources import limit_thread_count
from bno_workflows.workflows.heartbeat import Heartbeat
from bno_workflows.workflows.step_cache import StepCache, StepKey

# Spec keys of workflows that run without a submitted campaign. Their values are JSON text, since
# FireWorks would decode dates and pymatgen dictionaries inside a nested document.
CAMPAIGN_SPEC_KEY = "bno_campaign"
STRUCTURE_SPEC_KEY = "bno_structure"

type Level = tuple[str, CalculatorSettings]  # a level's name and its settings


class BudgetExhaustedError(Exception):
    """Raised at a point from which the task can resume."""


@dataclass(frozen=True)
class TaskContext:
    launchpad: LaunchPad
    store: CampaignStore
    environment: WorkerEnvironment
    heartbeat: Heartbeat
    spec: Document

    @property
    def is_standalone(self) -> bool:
        return CAMPAIGN_SPEC_KEY in self.spec

    def run_cached_step(
        self,
        key: StepKey,
        step_input: object,
        level: Level,
        calculate: Callable[[Calculator], Record | None],
    ) -> Document | None:
        """Return the stored output for `step_input`, calculating and storing it if necessary."""
        cache = StepCache(self.store, key, step_input)
        if cache.output is None:
            calculator = load_calculator(*level, self.environment)
            if output := calculate(calculator):
                cache.save_output(output, calculator)
        return cache.output

    def run_cached_search(
        self,
        key: StepKey,
        step_input: object,
        level: Level,
        iter_states: Callable[[Calculator, SearchState], Generator[SearchState]],
    ) -> SearchState:
        """Resume a search from its stored state, and store the state after each generation."""
        calculator = load_calculator(*level, self.environment)
        cache = StepCache(self.store, key, step_input)
        initial_state = SearchState.model_validate(cache.output or {})
        with closing(iter_states(calculator, initial_state)) as states:
            for state in states:
                cache.save_output(state, calculator)
                if not state.finished:
                    self.raise_if_cancelled()
        return SearchState.model_validate(cache.output)

    def raise_if_cancelled(self) -> None:
        if self.heartbeat.is_superseded:
            raise BnoError("This launch has stopped, because its Firework was rerun.")
        if self.store.is_budget_exhausted:
            raise BudgetExhaustedError


class CampaignTask(FiretaskBase):
    optional_params: ClassVar[list[str]] = []
    is_budget_limited: ClassVar[bool] = True

    def run_task(self, fw_spec: Document) -> FWAction:
        try:
            return self._run_with_context(fw_spec)
        except Exception as error:
            raise TaskError.from_exception(error) from error

    def run_step(self, context: TaskContext) -> FWAction:
        raise NotImplementedError

    def _run_with_context(self, spec: Document) -> FWAction:
        limit_thread_count()
        environment = WorkerEnvironment.from_worker(spec.get("_fw_env"))
        store = _open_store(self.launchpad, spec)
        with Heartbeat(self.launchpad, store, self.fw_id, environment) as heartbeat:
            context = TaskContext(self.launchpad, store, environment, heartbeat, spec)
            try:
                if self.is_budget_limited:
                    context.raise_if_cancelled()
                return self.run_step(context)
            except BudgetExhaustedError:
                pause_fireworks(self.launchpad, store.id, self.fw_id, heartbeat.launch_id)
                return FWAction(stored_data={"paused": "max_core_hours is used up"})


def load_calculator(
    level: str, settings: CalculatorSettings, environment: WorkerEnvironment | None = None
) -> Calculator:
    """Create this worker's calculator, and check that it has the level that was submitted."""
    calculator = create_calculator(resolve_bundled_potential(settings, level), environment)
    if calculator.level != level:
        raise SetupError(f"This worker has level {calculator.level}; the campaign needs {level}.")
    calculator.recorder.clear_records()  # a failed step may have left another campaign's records
    return calculator


def _open_store(launchpad: LaunchPad, spec: Document) -> CampaignStore:
    if CAMPAIGN_SPEC_KEY not in spec:
        return CampaignStore(launchpad.db, spec["bno_campaign_id"])
    campaign = json.loads(spec[CAMPAIGN_SPEC_KEY])
    settings = Settings.model_validate_json(json.dumps(campaign["settings"]))
    return CampaignStore.create_campaign(launchpad.db, settings, campaign["levels"])
