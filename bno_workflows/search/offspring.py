"""Generate the starting structures of a generation."""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bno_workflows.calculators.base import Calculator
from bno_workflows.config.settings import SearchSettings
from bno_workflows.schemas.search import SearchState
from bno_workflows.search import operators
from bno_workflows.search.fingerprint import compute_fingerprint
from bno_workflows.search.net_decoration import NetDecorator
from bno_workflows.search.population import Individual
from bno_workflows.search.random_symmetric import generate_symmetric_crystal
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.symmetry import SymmetryOperations
from bno_workflows.structure.validation import satisfies_min_distances

MAX_OPERATOR_ATTEMPTS = 20  # to get a structure without overlapping atoms
MAX_NET_ATTEMPTS = 5  # to get a decoration that has not been evaluated
MIN_OFFSPRING_BOND_RATIO = 0.55
RATTLE_STD_A = 0.03  # breaks symmetry, so that a relaxation can leave a saddle point
SYMMETRY_TOLERANCE_A = 1e-5
# An operator's weight decays exponentially with the gap between its best and the overall best.
WEIGHT_DECAY_EV = 0.1
MIN_OPERATOR_WEIGHT, MAX_OPERATOR_WEIGHT = 0.15, 4.0
SYMMETRY_GAP_OFFSET_EV = 0.35  # random symmetric starts rarely succeed, so their gap is discounted
MIN_RELATIVE_COST = 0.15  # relative to a relaxation without symmetry
BEST_INDIVIDUAL_SWAP_COUNT = 16


class Offspring(NamedTuple):
    crystal: Crystal
    origin: str
    symmetry: SymmetryOperations
    starts: list[str]

    @classmethod
    def from_rattled(cls, crystal: Crystal, origin: str, rng: np.random.Generator) -> Offspring:
        crystal = crystal.rattle_atoms(RATTLE_STD_A, rng)
        return cls(crystal, origin, SymmetryOperations(crystal, None), [])


def _hash_structure(crystal: Crystal) -> str:
    return hashlib.sha256(compute_fingerprint(crystal).round(2).tobytes()).hexdigest()[:12]


class OffspringGenerator:
    def __init__(
        self,
        calculator: Calculator,
        numbers: np.ndarray,
        settings: SearchSettings,
        state: SearchState,
        rng: np.random.Generator,
    ) -> None:
        self.evaluated_keys = set(state.tried_nets)
        self.operator_bests_ev = dict(state.origin_bests_ev)
        self._numbers = numbers
        self._is_adaptive = settings.adapt
        self._symmetry_reduces_cost = calculator.uses_symmetry and settings.adapt
        self._decorator = NetDecorator(calculator, numbers, rng) if settings.net_share else None
        self._mutations: dict[str, Callable[[Crystal, np.random.Generator], Crystal]] = {
            "strain": operators.mutate_strain
        }
        if len(numbers) > 1:
            self._mutations["soft mode"] = operators.mutate_soft_mode
        if len(set(numbers)) > 1:
            self._mutations["swap"] = operators.swap_atoms
        # The keys are stored as origins, and their order determines the random stream.
        self._initial_fractions = {"net": settings.net_share, "symmetry": 1 - settings.net_share}
        self._fractions = {
            **{name: settings.random * value for name, value in self._initial_fractions.items()},
            **dict.fromkeys(self._mutations, settings.mutation / len(self._mutations)),
            "heredity": settings.heredity,
        }

    def generate_offspring(
        self, population: Sequence[Individual], count: int, rng: np.random.Generator
    ) -> list[Offspring]:
        """Return offspring that cost `count` relaxations. `population` is sorted by fitness."""
        fractions = self._fractions if population else self._initial_fractions
        weights = np.array([value * self._get_weight(name) for name, value in fractions.items()])
        offspring: list[Offspring] = []
        for origin in rng.choice(list(fractions), count, p=weights / weights.sum()).tolist():
            start = None
            if origin == "net":
                start = self._decorate_net(population, rng)
            elif origin != "symmetry":
                start = self._apply_operator(origin, population, rng)
            offspring += [start] if start else self._generate_symmetric_offspring(rng)
        return offspring + self._swap_atoms_of_best(population, rng)

    def update_operator_best(self, origin: str, enthalpy_ev: float) -> None:
        best_ev = self.operator_bests_ev.get(origin, np.inf)
        self.operator_bests_ev[origin] = min(enthalpy_ev, best_ev)

    def count_confirmations(self, individual: Individual) -> int:
        """Count independent starts. Nets repeat, so they count only if symmetry has weight < 1."""
        if self._get_weight("symmetry") < 1:
            return len(individual.starts)
        return individual.starts.count("symmetry")

    def _get_weight(self, origin: str) -> float:
        if not self._is_adaptive or origin not in self.operator_bests_ev:
            return 1.0
        gap_ev = self.operator_bests_ev[origin] - min(self.operator_bests_ev.values())
        if origin == "symmetry":
            gap_ev -= SYMMETRY_GAP_OFFSET_EV
        weight = np.exp(-gap_ev / WEIGHT_DECAY_EV)
        return float(np.clip(weight, MIN_OPERATOR_WEIGHT, MAX_OPERATOR_WEIGHT))

    def _apply_operator(
        self, origin: str, population: Sequence[Individual], rng: np.random.Generator
    ) -> Offspring | None:
        for _ in range(MAX_OPERATOR_ATTEMPTS):
            # Squaring favors the fittest.
            parents = [population[int(len(population) * u**2)].crystal for u in rng.random(2)]
            if origin == "heredity":
                crystal = operators.apply_heredity(parents[0], parents[1], rng)
            else:
                crystal = self._mutations[origin](parents[0], rng)
            if satisfies_min_distances(crystal, MIN_OFFSPRING_BOND_RATIO):
                return Offspring.from_rattled(crystal.reduce_cell(), origin, rng)
        return None

    def _decorate_net(
        self, population: Sequence[Individual], rng: np.random.Generator
    ) -> Offspring | None:
        assert self._decorator
        for _ in range(MAX_NET_ATTEMPTS):
            crystal = self._decorator.generate_crystal(rng)
            key = _hash_structure(crystal)
            if key not in self.evaluated_keys:
                self.evaluated_keys.add(key)
                symmetry = SymmetryOperations(crystal, SYMMETRY_TOLERANCE_A)
                return Offspring(crystal, "net", symmetry, [key])
            for individual in population:
                if key in individual.starts:  # the repeated start would give the same result
                    individual.starts.append(key)
        return None

    def _swap_atoms_of_best(
        self, population: Sequence[Individual], rng: np.random.Generator
    ) -> list[Offspring]:
        """Permute a new symmetric best structure, whose space group may forbid the best order."""
        if not (self._is_adaptive and "swap" in self._mutations and population):
            return []
        best = population[0]
        key = f"swapped {best.enthalpy_ev:.2f}"
        if best.origin != "symmetry" or key in self.evaluated_keys:
            return []
        self.evaluated_keys.add(key)
        swapped = (
            operators.swap_atoms(best.crystal, rng, pair_count=1)
            for _ in range(BEST_INDIVIDUAL_SWAP_COUNT)
        )
        distinct = {_hash_structure(crystal): crystal for crystal in swapped}
        return [Offspring.from_rattled(crystal, "swap", rng) for crystal in distinct.values()]

    def _generate_symmetric_offspring(self, rng: np.random.Generator) -> list[Offspring]:
        """Return symmetric starts that together cost about one relaxation."""
        offspring = []
        cost = 0.0
        while cost < 1 - MIN_RELATIVE_COST:
            crystal = generate_symmetric_crystal(self._numbers, rng)
            symmetry = SymmetryOperations(crystal, SYMMETRY_TOLERANCE_A)
            offspring.append(Offspring(crystal, "symmetry", symmetry, ["symmetry"]))
            reduced_cost = max(MIN_RELATIVE_COST, symmetry.orbit_fraction)
            cost += reduced_cost if self._symmetry_reduces_cost else 1
        return offspring
