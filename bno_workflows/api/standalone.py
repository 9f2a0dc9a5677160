"""Search a composition or evaluate structures without a database."""

import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from bno_workflows.calculators.base import Calculator
from bno_workflows.calculators.factory import create_calculator
from bno_workflows.composition.formula import parse_formula
from bno_workflows.config.settings import Settings
from bno_workflows.errors import BnoError
from bno_workflows.properties.known_phases import load_known_phases
from bno_workflows.properties.pipeline import (
    add_elasticity,
    add_phonons,
    relax_candidate,
    run_relaxation,
)
from bno_workflows.properties.standardization import finalize_result
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.search import Candidate, SearchState
from bno_workflows.search.backends import get_search_level, run_search
from bno_workflows.search.population import Individual, get_pareto_front, merge_candidates
from bno_workflows.search.seeds import check_seeds
from bno_workflows.structure.io import read_structures
from bno_workflows.structure.validation import validate_structure
from bno_workflows.utils.arguments import validate_integer

DEFAULT_STRUCTURE_COUNT = 5
DEFAULT_COMPOSITION_COUNT = 15


def search_composition(
    formula: str,
    settings: Settings | None = None,
    *,
    top: int | None = None,
    calculator: Calculator | None = None,
) -> list[Result]:
    """Search a cell formula or a chemical system, and calculate properties at zero pressure.

    Parameters
    ----------
    formula
        A cell formula such as "B2C4N2", or a chemical system such as "B-N-O".
    settings
        Search, calculator and threshold settings. The default is `Settings()`.
    top
        Maximum number of results, at least 1. By default, a formula gives 5 structures plus the
        best 3D network, and a system gives 15 compositions.
    calculator
        Replaces the calculators of `settings`.

    Returns
    -------
    list of Result
        For a formula, the distinct structures by ascending enthalpy at the search pressure, or
        the Pareto front with the hardness objective. For a system, the compositions nearest the
        convex hull.

    Raises
    ------
    BnoError
        If an argument is invalid or the calculator does not support an element.
    """
    validate_integer("top", top, 1)
    settings = settings or Settings()
    load_known_phases(settings.discovery.known_phases)
    is_system = "-" in formula
    if is_system:
        elements = [part.strip().capitalize() for part in formula.split("-")]
        settings = settings.updated({"space": {"elements": elements}}, formula)
        if settings.search.objective != "enthalpy":
            raise BnoError(
                f"search.objective={settings.search.objective!r} requires a single cell formula, "
                f"got the system {formula!r}."
            )
    numbers = np.array(parse_formula("".join(settings.space.elements) if is_system else formula))
    search_calculator = calculator or create_calculator(settings.search_calculator)
    calculator = calculator or create_calculator(settings.calculator)
    search_calculator.recorder.clear_records()
    search_calculator.check_elements(numbers)
    calculator.check_elements(numbers)
    check_seeds(settings, None if is_system else formula)
    candidates: list[Candidate] = []
    for repeat in range(1, 2 if is_system else settings.search.repeats + 1):
        *_, state = run_search(
            search_calculator, None if is_system else formula, repeat, settings, SearchState()
        )
        candidates += state.candidates
    if is_system:
        candidates = candidates[: top or DEFAULT_COMPOSITION_COUNT]
    elif settings.search.objective == "hardness":
        candidates = get_pareto_front(merge_candidates(candidates))[:top]
    else:
        candidates = merge_candidates(candidates)
        candidates = candidates[:top] if top else _select_default_candidates(candidates)
    level = get_search_level(search_calculator.level, settings)
    pressure_gpa = settings.search.pressure_gpa
    return [
        _add_properties(
            calculator,
            relax_candidate(
                calculator, candidate, level, pressure_gpa, settings, require_references=False
            ),
            settings,
        )
        for candidate in candidates
    ]


def _select_default_candidates(candidates: list[Candidate]) -> list[Candidate]:
    """Return the best candidates plus the best 3D network, since only networks have a hardness."""
    networks = (c for c in candidates if Individual.from_candidate(c).is_network)
    selected = candidates[:DEFAULT_STRUCTURE_COUNT]
    return selected + [c for c in islice(networks, 1) if c not in selected]


def evaluate_structures(
    structures: Iterable[Any] | os.PathLike[str],
    settings: Settings | None = None,
    *,
    calculator: Calculator | None = None,
) -> list[Result]:
    """Relax structures and calculate their properties.

    All structures are validated before any is calculated.

    Parameters
    ----------
    structures
        One or more file paths, pymatgen `Structure` objects or ASE `Atoms` objects.
    settings
        Calculator and threshold settings. The default is `Settings()`.
    calculator
        Replaces the calculator of `settings`.

    Returns
    -------
    list of Result
        One result per structure, in input order.

    Raises
    ------
    BnoError
        If a structure is invalid or the calculator does not support an element.
    """
    settings = settings or Settings()
    load_known_phases(settings.discovery.known_phases)
    calculator = calculator or create_calculator(settings.calculator)
    # A pymatgen Structure is detected by attribute, so that reading a file does not load pymatgen.
    if isinstance(structures, str | os.PathLike | Atoms) or hasattr(structures, "sites"):
        structures = [structures]
    crystals = []
    for position, source in enumerate(structures, 1):
        is_file = isinstance(source, str | os.PathLike)
        loaded = read_structures(Path(source)) if is_file else [source]
        try:
            crystals += [validate_structure(structure) for structure in loaded]
            for crystal in crystals[-len(loaded) :]:
                calculator.check_elements(crystal.numbers)
        except BnoError as error:
            raise BnoError(f"{source if is_file else f'Structure {position}'}: {error}") from error
    return [
        _add_properties(
            calculator, run_relaxation(calculator, c, settings, require_references=False), settings
        )
        for c in crystals
    ]


def _add_properties(calculator: Calculator, relaxed: Result, settings: Settings) -> Result:
    calculator.recorder.clear_records()  # only campaigns store labels
    result = add_phonons(calculator, add_elasticity(calculator, relaxed, settings), settings)
    return finalize_result(result, settings.discovery)
