"""Search all compositions of a space against their convex hull.

The search is a sequence of single-generation searches. A model of the energy above the hull selects
each formula, and the best structures of the nearest compositions are transmuted into its seeds.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from bno_workflows.calculators.base import Calculator
from bno_workflows.calculators.relaxation import COARSE, relax_batch
from bno_workflows.composition.convex_hull import ConvexHull
from bno_workflows.composition.formula import (
    compute_charge_imbalances,
    get_atomic_fractions,
    get_atomic_number,
    parse_formula,
    reduce_formula,
)
from bno_workflows.config.settings import Settings
from bno_workflows.properties.formation_energy import select_reference_phases
from bno_workflows.schemas.search import Candidate, SearchState
from bno_workflows.search import operators
from bno_workflows.search.evolution import evolve_structures
from bno_workflows.search.offspring import MIN_OFFSPRING_BOND_RATIO
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.validation import satisfies_min_distances

MAX_CANDIDATE_COUNT = 50
PARENT_COUNT, SEED_COUNT = 4, 8
# Hyperparameters of the Gaussian process for the energy above the hull.
PRIOR_STD_EV, NOISE_STD_EV = 0.3, 0.06
FRACTION_LENGTH_SCALE, IMBALANCE_LENGTH_SCALE = 0.4, 0.3
MAX_ENERGY_ABOVE_HULL_EV = 0.6  # training targets are clipped to this
ERROR_TOLERANCE_FACTOR = 2.0  # times `discovery.max_energy_error_ev`
REVISIT_PENALTY_EV = 0.05


def evolve_compositions(
    calculator: Calculator, settings: Settings, seed: Sequence[int], state: SearchState
) -> Iterator[SearchState]:
    """Yield states with the best candidate per reduced formula, finally sorted by hull distance."""
    search, elements = settings.search, settings.space.elements
    formulas = settings.space.get_allowed_formulas()
    fractions = np.array([get_atomic_fractions(formula, elements) for formula in formulas])
    references = _relax_references(calculator, elements, search.pressure_gpa)
    reference_formulas = {reduce_formula(crystal.formula) for crystal, _ in references}
    reduced_formulas = [*map(reduce_formula, formulas)]
    while not state.finished:
        rng = np.random.default_rng([*seed, state.generation])
        phases = _get_phases(state.candidates)
        visit_counts = Counter(map(reduce_formula, state.visited))
        solved_formulas = {reduce_formula(crystal.formula) for crystal, _ in phases}
        failed_formulas = set(visit_counts) - solved_formulas
        bounds_ev = _predict_lower_bounds_ev(
            [*phases, *references], sorted(failed_formulas), fractions, elements
        )
        bounds_ev += REVISIT_PENALTY_EV * np.array([visit_counts[f] for f in reduced_formulas])
        bounds_ev += rng.normal(0, 0.01, len(formulas))
        # The hull needs the pure elements first.
        for element in set(elements) - failed_formulas - solved_formulas - reference_formulas:
            bounds_ev[fractions[:, elements.index(element)] == 1] -= 10
        formula = formulas[int(bounds_ev.argmin())]

        count = min(search.population, search.variable_budget - state.tried)
        states = evolve_structures(
            calculator,
            formula,
            search.model_copy(update={"structures": count}),
            [*seed, state.generation],
            seeds=_transmute_seeds([crystal for crystal, _ in phases], formula, elements, rng),
        )
        results = next(states).candidates
        reliable = (c for c in results if _is_within_error_tolerance(calculator, c, settings))
        candidates = _select_best_per_composition([*state.candidates, *islice(reliable, 1)])
        finished = state.tried + count == search.variable_budget
        if finished:
            candidates = _sort_by_energy_above_hull(candidates, references)[:MAX_CANDIDATE_COUNT]
        state = SearchState(
            generation=state.generation + 1,
            tried=state.tried + count,
            finished=finished,
            candidates=candidates,
            visited=[*state.visited, formula],
        )
        yield state


def _is_within_error_tolerance(
    calculator: Calculator, candidate: Candidate, settings: Settings
) -> bool:
    """Check the estimated error, since one spurious minimum would distort the entire hull."""
    extrapolation = calculator.compute_extrapolation(Crystal.from_dict(candidate.structure))
    error_ev = extrapolation and calculator.estimate_energy_error_ev(extrapolation)
    return (error_ev or 0) <= ERROR_TOLERANCE_FACTOR * settings.discovery.max_energy_error_ev


def _relax_references(
    calculator: Calculator, elements: tuple[str, ...], pressure_gpa: float
) -> list[tuple[Crystal, float]]:
    numbers = [get_atomic_number(element) for element in elements]
    phases = select_reference_phases(numbers).values()
    tolerance = COARSE._replace(max_steps=200)
    return [relax_batch(calculator, [phase], pressure_gpa, tolerance)[0][:2] for phase in phases]


def _compute_energies_above_hull_ev(phases: Sequence[tuple[Crystal, float]]) -> np.ndarray:
    hull = ConvexHull([crystal.numbers for crystal, _ in phases], [ev for _, ev in phases])
    return np.array([hull.get_energy_above_hull_ev(crystal.numbers, ev) for crystal, ev in phases])


def _get_phases(candidates: Sequence[Candidate]) -> list[tuple[Crystal, float]]:
    return [(Crystal.from_dict(c.structure), c.enthalpy_ev) for c in candidates]


def _select_best_per_composition(candidates: Sequence[Candidate]) -> list[Candidate]:
    best: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.enthalpy_ev):
        best.setdefault(reduce_formula(Crystal.from_dict(candidate.structure).formula), candidate)
    return list(best.values())


def _sort_by_energy_above_hull(
    candidates: Sequence[Candidate], references: Sequence[tuple[Crystal, float]]
) -> list[Candidate]:
    if not candidates:
        return []
    phases = [*_get_phases(candidates), *references]
    above_hull_ev = _compute_energies_above_hull_ev(phases)[: len(candidates)]
    return [candidates[index] for index in np.argsort(above_hull_ev.round(6), kind="stable")]


def _predict_lower_bounds_ev(
    phases: Sequence[tuple[Crystal, float]],
    failed_formulas: Sequence[str],
    fractions: np.ndarray,
    elements: Sequence[str],
) -> np.ndarray:
    """Return the Gaussian process mean minus one standard deviation, to reward exploration."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels  # slow to load

    def compute_features(rows: np.ndarray) -> np.ndarray:
        imbalances = compute_charge_imbalances(rows, elements)
        return np.column_stack(
            [rows / FRACTION_LENGTH_SCALE, np.abs(imbalances) / IMBALANCE_LENGTH_SCALE]
        )

    model = GaussianProcessRegressor(
        PRIOR_STD_EV**2 * kernels.Matern(), alpha=NOISE_STD_EV**2, optimizer=None
    )
    if phases:
        formulas = [*(crystal.formula for crystal, _ in phases), *failed_formulas]
        above_hull_ev = np.r_[
            _compute_energies_above_hull_ev(phases).clip(max=MAX_ENERGY_ABOVE_HULL_EV),
            [MAX_ENERGY_ABOVE_HULL_EV] * len(failed_formulas),
        ]
        rows = np.array([get_atomic_fractions(formula, elements) for formula in formulas])
        model.fit(compute_features(rows), above_hull_ev - PRIOR_STD_EV)
    means_ev, stds_ev = model.predict(compute_features(fractions), return_std=True)
    return means_ev - stds_ev


def _transmute_seeds(
    crystals: Sequence[Crystal], formula: str, elements: Sequence[str], rng: np.random.Generator
) -> list[Crystal]:
    """Return seeds for `formula` from the `crystals` that differ from it by the fewest atoms."""

    def count_atoms(formula: str) -> np.ndarray:
        return np.array(get_atomic_fractions(formula, elements)) * len(parse_formula(formula))

    counts = count_atoms(formula)
    nearest = sorted(crystals, key=lambda c: np.abs(count_atoms(c.formula) - counts).sum())
    numbers = np.array(parse_formula(formula))
    parents = nearest[:PARENT_COUNT] * (SEED_COUNT // PARENT_COUNT)
    seeds = (operators.transmute_atoms(parent, numbers, rng) for parent in parents)
    return [seed for seed in seeds if satisfies_min_distances(seed, MIN_OFFSPRING_BOND_RATIO)]
