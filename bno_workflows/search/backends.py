"""Dispatch a search to the backend that the settings select."""

from collections.abc import Generator
from contextlib import closing

from bno_workflows.calculators.base import Calculator
from bno_workflows.config.settings import Settings
from bno_workflows.errors import BnoError
from bno_workflows.schemas.search import SearchState
from bno_workflows.search.candidate_selection import create_hardness_objective, select_candidate
from bno_workflows.search.evolution import FINAL_CANDIDATE_COUNT, evolve_structures
from bno_workflows.search.variable_composition import evolve_compositions


def get_search_level(calculator_level: str, settings: Settings) -> str:
    uspex = settings.search.uspex
    return f"uspex{uspex.version}:{calculator_level}" if uspex else calculator_level


def run_search(
    calculator: Calculator, formula: str | None, repeat: int, settings: Settings, state: SearchState
) -> Generator[SearchState]:
    """Yield the states that follow `state`, ending with a finished state.

    If `formula` is None, the composition varies, and the candidates are the best structures of the
    compositions nearest the convex hull.
    """
    seed = [settings.seed, repeat]
    if state.finished:
        return
    if settings.search.uspex:
        yield from run_uspex_search(calculator, formula, repeat, settings)
    elif formula:
        hardness_objective = create_hardness_objective(calculator, settings)
        yield from evolve_structures(
            calculator, formula, settings.search, seed, state, hardness_objective=hardness_objective
        )
    else:
        yield from evolve_compositions(calculator, settings, seed, state)


def run_sample_search(
    calculator: Calculator, formula: str, repeat: int, settings: Settings, state: SearchState
) -> Generator[SearchState]:
    """Yield the states of `run_search`, with the sample selected in the finished state."""
    uses_selection = settings.search.sample == "promising" and not settings.search.uspex
    with closing(run_search(calculator, formula, repeat, settings, state)) as states:
        for state in states:
            index = 0
            if state.finished and uses_selection:
                index = select_candidate(calculator, state, settings)
            yield state.model_copy(update={"chosen": index})


def run_uspex_search(
    calculator: Calculator, formula: str | None, repeat: int, settings: Settings
) -> Generator[SearchState]:
    from bno_workflows.calculators.vasp.calculator import VaspCalculator  # loads pymatgen
    from bno_workflows.search.uspex.driver import get_run_directory, run_uspex
    from bno_workflows.search.uspex.results import read_uspex

    if not isinstance(calculator, VaspCalculator):
        raise BnoError(f"search.uspex needs VASP, but the calculator is {calculator.level}.")
    if not formula:
        settings = settings.updated({"search": {"structures": settings.search.variable_budget}})
    run_directory = get_run_directory(settings, formula, repeat, calculator.environment)
    calculator.recorder.add_run_directory(run_directory)
    with closing(run_uspex(run_directory, formula, settings, calculator.environment)) as counts:
        for evaluated_count in counts:
            yield SearchState(tried=evaluated_count)
    structures = read_uspex(run_directory, FINAL_CANDIDATE_COUNT if formula else None)
    yield SearchState(
        tried=evaluated_count, finished=True, candidates=[s.to_candidate() for s in structures]
    )
