"""The evolutionary loop."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from bno_workflows.calculators.base import Calculator, RelaxationResult, Tolerance
from bno_workflows.calculators.relaxation import (
    COARSE,
    TIGHT,
    EarlyTermination,
    is_physical,
    relax_batch,
)
from bno_workflows.composition.formula import format_formula, parse_formula
from bno_workflows.config.settings import SearchSettings
from bno_workflows.schemas.search import SearchState
from bno_workflows.search.batch_fallback import calculate_with_fallback
from bno_workflows.search.offspring import Offspring, OffspringGenerator
from bno_workflows.search.population import (
    Individual,
    get_pareto_front,
    merge_duplicates,
    select_networks,
    sort_by_fitness,
)
from bno_workflows.search.seeds import repeat_cell, select_seeds
from bno_workflows.structure.crystal import Crystal

SURVIVOR_FRACTION = 0.6  # of the generation size
FINAL_CANDIDATE_COUNT = 5  # relaxed tightly and returned
MAX_EXTRAPOLATION = 3.0  # a structure at or above this is treated as a spurious minimum
# Both windows are per atom, above the best enthalpy.
ENERGY_WINDOW_EV = 0.3  # for symmetry breaking and hardness evaluation
TERMINATION_WINDOW_EV = 0.2  # a relaxation that cannot reach it is terminated
SAFETY_MARGIN_EV = 0.8
NET_SAFETY_MARGIN_EV = 0.3  # smaller, since a decorated net starts with its bonds formed
MIN_CONFIRMATION_COUNT = 8  # independent starts that must reach the best structure to stop early
MIN_GENERATION_COUNT = 3
LARGE_CELL_ATOM_COUNT = 20

type HardnessObjective = Callable[[Crystal], float | None]
type _RelaxedOffspring = list[tuple[Offspring, RelaxationResult]]


def evolve_structures(
    calculator: Calculator,
    formula: str,
    settings: SearchSettings,
    seed: Sequence[int],
    state: SearchState | None = None,
    *,
    seeds: Sequence[Crystal] = (),
    hardness_objective: HardnessObjective | None = None,
    keep_extrapolated: bool = False,
) -> Iterator[SearchState]:
    """Yield the state after each generation, ending with a finished state.

    The same `seed` gives the same states, also when resumed from any `state`. Structures far
    outside the training data of a potential are discarded unless `keep_extrapolated` is set.
    """
    numbers = np.array(parse_formula(formula))
    state = state or SearchState()

    def create_rng(stream_index: int) -> np.random.Generator:
        return np.random.default_rng([stream_index, len(numbers), *numbers.tolist(), *seed])

    generator = OffspringGenerator(calculator, numbers, settings, state, create_rng(0))
    selection = _Selection(calculator, settings, hardness_objective, keep_extrapolated)
    population = [Individual.from_candidate(candidate) for candidate in state.candidates]
    can_stop_early = settings.adapt and not hardness_objective
    while not state.finished:
        rng = create_rng(state.generation + 1)
        count = min(settings.population, settings.structures - state.tried)
        if (
            can_stop_early
            and state.generation >= MIN_GENERATION_COUNT
            and _is_confirmed(population, generator)
        ):
            count = 0
        if count:
            offspring = generator.generate_offspring(sort_by_fitness(population), count, rng)
            if not state.generation:
                for crystal in *seeds, *select_seeds(numbers.tolist(), settings.seeds):
                    offspring.append(Offspring.from_rattled(crystal, "seed", rng))
                for crystal in _search_smaller_cell(calculator, numbers, settings, seed):
                    offspring.append(Offspring.from_rattled(crystal, "smaller cell", rng))
            population = selection.advance_population(population, offspring, generator, rng)
        else:
            population = selection.refine_final_candidates(population, rng)
        evaluated_count = state.tried + count
        progress = [[evaluated_count, population[0].enthalpy_ev]] if population else []
        state = SearchState(
            generation=state.generation + 1,
            tried=evaluated_count,
            finished=count == 0,
            candidates=[individual.to_candidate() for individual in population],
            tried_nets=sorted(generator.evaluated_keys) if count else [],
            origin_bests_ev=dict(generator.operator_bests_ev),
            progress=state.progress + progress,
        )
        yield state


def _is_confirmed(population: Sequence[Individual], generator: OffspringGenerator) -> bool:
    """Return whether enough starts reached both the best structure and the best 3D network."""
    best = [*population[:1], *islice(select_networks(population), 1)]
    return min(map(generator.count_confirmations, best), default=0) >= MIN_CONFIRMATION_COUNT


def _search_smaller_cell(
    calculator: Calculator, numbers: np.ndarray, settings: SearchSettings, seed: Sequence[int]
) -> list[Crystal]:
    """Return supercells of the best structures of a smaller cell, which is faster to search."""
    unit_count = np.gcd.reduce(np.unique(numbers, return_counts=True)[1])
    if not settings.adapt or len(numbers) < LARGE_CELL_ATOM_COUNT or unit_count == 1:
        return []
    factor = next(factor for factor in range(2, unit_count + 1) if unit_count % factor == 0)
    formula = format_formula(numbers[::factor].tolist())
    *_, state = evolve_structures(calculator, formula, settings, seed)
    return [repeat_cell(Crystal.from_dict(c.structure), factor) for c in state.candidates]


def _is_within_energy_window(individual: Individual, best: Individual) -> bool:
    return individual.enthalpy_ev < best.enthalpy_ev + ENERGY_WINDOW_EV


class _Selection:
    """Relaxes offspring and selects the survivors. Populations are sorted by enthalpy."""

    def __init__(
        self,
        calculator: Calculator,
        settings: SearchSettings,
        hardness_objective: HardnessObjective | None,
        keep_extrapolated: bool,
    ) -> None:
        self._calculator = calculator
        self._settings = settings
        self._hardness_objective = hardness_objective
        self._keep_extrapolated = keep_extrapolated
        self._size = max(FINAL_CANDIDATE_COUNT, int(SURVIVOR_FRACTION * settings.population))

    def advance_population(
        self,
        population: list[Individual],
        offspring: list[Offspring],
        generator: OffspringGenerator,
        rng: np.random.Generator,
    ) -> list[Individual]:
        is_full = len(population) >= self._size
        cutoff_ev = population[-1].enthalpy_ev if is_full else np.inf
        if is_full and self._hardness_objective:
            cutoff_ev = max(cutoff_ev, population[0].enthalpy_ev + ENERGY_WINDOW_EV)
        relaxed = self._relax_offspring(offspring, COARSE, population, cutoff_ev)
        # A result below the cutoff may be a duplicate, so it counts in full only after merging.
        floor_ev = cutoff_ev if is_full else -np.inf
        for start, result in relaxed:
            generator.update_operator_best(start.origin, max(floor_ev, result.enthalpy_ev))
        accepted = [(start, result) for start, result in relaxed if result.enthalpy_ev < cutoff_ev]
        population, new_individuals = self._select_survivors(population, accepted)

        # A symmetric structure may be a saddle point, in which case a perturbed copy relaxes lower.
        perturbed = [
            Offspring.from_rattled(individual.crystal, individual.origin, rng)
            for individual in new_individuals
            if individual.origin == "symmetry"
            and _is_within_energy_window(individual, population[0])
        ]
        # This batch is too small for its failure to show that the calculator is broken.
        relaxed = self._relax_offspring(perturbed, COARSE, population, require_result=False)
        population, symmetry_broken = self._select_survivors(population, relaxed)
        for individual in *new_individuals, *symmetry_broken:
            generator.update_operator_best(individual.origin, individual.enthalpy_ev)
        return population

    def refine_final_candidates(
        self, population: list[Individual], rng: np.random.Generator
    ) -> list[Individual]:
        """Tightly relax the best structures, the best 3D networks and the first Pareto front."""
        best = dict.fromkeys(
            [
                *population[:FINAL_CANDIDATE_COUNT],
                *islice(select_networks(population), FINAL_CANDIDATE_COUNT),
                *get_pareto_front(population),
            ]
        )
        starts = [Offspring.from_rattled(i.crystal, i.origin, rng) for i in best]
        return self._select_survivors([], self._relax_offspring(starts, TIGHT, None))[0]

    def _create_termination(
        self, offspring: list[Offspring], population: list[Individual] | None, cutoff_ev: float
    ) -> EarlyTermination | None:
        if population is None or not self._settings.adapt:
            return None
        margins_ev = [
            NET_SAFETY_MARGIN_EV if start.origin == "net" else SAFETY_MARGIN_EV
            for start in offspring
        ]
        return EarlyTermination(
            cutoff_ev,
            population[0].enthalpy_ev if population else np.inf,
            ENERGY_WINDOW_EV if self._hardness_objective else TERMINATION_WINDOW_EV,
            np.array(margins_ev),
        )

    def _relax_offspring(
        self,
        offspring: list[Offspring],
        tolerance: Tolerance,
        population: list[Individual] | None,
        cutoff_ev: float = np.inf,
        *,
        require_result: bool = True,
    ) -> _RelaxedOffspring:
        """Return the physical results. `population=None` disables early termination."""

        def relax_slice(indices: slice) -> list[RelaxationResult]:
            starts = offspring[indices]
            return relax_batch(
                self._calculator,
                [start.crystal for start in starts],
                self._settings.pressure_gpa,
                tolerance,
                symmetries=[start.symmetry for start in starts],
                early_termination=self._create_termination(starts, population, cutoff_ev),
            )

        results = calculate_with_fallback(
            relax_slice, len(offspring), require_result=require_result
        )
        if population is not None and self._settings.adapt:
            best_ev = population[0].enthalpy_ev if population else np.inf
            lowest = min(results.values(), key=lambda result: result.enthalpy_ev, default=None)
            if lowest and lowest.enthalpy_ev < best_ev and self._is_spurious(lowest):
                # The other relaxations were terminated against this invalid enthalpy.
                return self._relax_offspring(
                    offspring, tolerance, None, require_result=require_result
                )
        return [
            (offspring[index], result)
            for index, result in results.items()
            if is_physical(self._calculator, result)
        ]

    def _select_survivors(
        self, population: list[Individual], relaxed: _RelaxedOffspring
    ) -> tuple[list[Individual], list[Individual]]:
        """Return the survivors and the new ones among them, running expensive checks lazily."""
        individuals = [
            Individual(result.crystal.reduce_cell(), result.enthalpy_ev, start.origin, start.starts)
            for start, result in relaxed
        ]
        distinct, new_individuals = merge_duplicates(population, individuals)
        valid: list[Individual] = []
        for individual in distinct:
            is_in_window = not valid or _is_within_energy_window(individual, valid[0])
            if len(valid) >= self._size and not (self._hardness_objective and is_in_window):
                break
            if individual in new_individuals:
                if self._is_extrapolated(individual.crystal):
                    continue
                if self._hardness_objective and is_in_window and individual.is_network:
                    individual.hardness_gpa = self._hardness_objective(individual.crystal)
            valid.append(individual)
        survivors = sort_by_fitness(valid)[: self._size]
        return [i for i in valid if i in survivors], [i for i in new_individuals if i in survivors]

    def _is_spurious(self, result: RelaxationResult) -> bool:
        return not is_physical(self._calculator, result) or self._is_extrapolated(result.crystal)

    def _is_extrapolated(self, crystal: Crystal) -> bool:
        if self._keep_extrapolated:
            return False
        return (self._calculator.compute_extrapolation(crystal) or 0) >= MAX_EXTRAPOLATION
