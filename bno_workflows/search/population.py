"""The population of a search: its best distinct structures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bno_workflows.schemas.search import Candidate
from bno_workflows.search.fingerprint import compute_fingerprint, group_duplicates
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import compute_dimensionality

NETWORK_WINDOW_EV = 0.1  # per atom, above the best structure of any dimensionality


@dataclass(eq=False)
class Individual:
    crystal: Crystal
    enthalpy_ev: float
    origin: str
    starts: list[str] = field(default_factory=list)  # independent starts that relaxed to it
    hardness_gpa: float | None = None

    @classmethod
    def from_candidate(cls, candidate: Candidate) -> Individual:
        crystal = Crystal.from_dict(candidate.structure)
        return cls(
            crystal,
            candidate.enthalpy_ev,
            candidate.origin,
            [*candidate.starts],
            candidate.hardness_gpa,
        )

    def to_candidate(self) -> Candidate:
        return Candidate(
            structure=self.crystal.as_dict(),
            enthalpy_ev=self.enthalpy_ev,
            origin=self.origin,
            starts=[*self.starts],
            hardness_gpa=self.hardness_gpa,
        )

    @cached_property
    def fingerprint(self) -> np.ndarray:
        return compute_fingerprint(self.crystal)

    @cached_property
    def is_network(self) -> bool:
        return compute_dimensionality(self.crystal) == 3


def merge_duplicates(
    existing: Sequence[Individual], added: Sequence[Individual]
) -> tuple[list[Individual], list[Individual]]:
    """Return the distinct individuals by ascending enthalpy, and those not in `existing`."""
    individuals = [*existing, *added]
    groups = group_duplicates(
        [i.enthalpy_ev for i in individuals], [i.fingerprint for i in individuals]
    )
    distinct, new_individuals = [], []
    for best_index, indices in groups.items():
        best, earliest = individuals[best_index], individuals[min(indices)]
        best.starts = [start for index in sorted(indices) for start in individuals[index].starts]
        best.origin = earliest.origin
        best.hardness_gpa = earliest.hardness_gpa
        distinct.append(best)
        if min(indices) >= len(existing):
            new_individuals.append(best)
    return distinct, new_individuals


def merge_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the distinct candidates of one composition by ascending enthalpy."""
    distinct, _ = merge_duplicates([], [*map(Individual.from_candidate, candidates)])
    return [individual.to_candidate() for individual in distinct]


def select_networks(population: Sequence[Individual]) -> Iterable[Individual]:
    """Yield the 3D networks within `NETWORK_WINDOW_EV` of the first, lowest individual."""
    for individual in population:
        is_in_window = individual.enthalpy_ev < population[0].enthalpy_ev + NETWORK_WINDOW_EV
        if is_in_window and individual.is_network:
            yield individual


def get_pareto_front[Entry: (Individual, Candidate)](population: Sequence[Entry]) -> list[Entry]:
    ranks = _compute_pareto_ranks(population)
    return [entry for entry, rank in zip(population, ranks, strict=True) if rank == 0]


def sort_by_fitness(population: Sequence[Individual]) -> list[Individual]:
    """Sort by Pareto rank, which is the enthalpy order if no hardness is known."""
    return [
        population[index] for index in np.argsort(_compute_pareto_ranks(population), kind="stable")
    ]


def _compute_pareto_ranks(population: Sequence[Individual | Candidate]) -> list[int]:
    """Rank a population sorted by enthalpy. Rank 0 is harder than all preceding entries."""
    max_hardnesses_gpa: list[float] = []  # by rank
    ranks = []
    for entry in population:
        hardness_gpa = entry.hardness_gpa or 0
        rank = sum(other >= hardness_gpa for other in max_hardnesses_gpa)
        max_hardnesses_gpa[rank : rank + 1] = [hardness_gpa]
        ranks.append(rank)
    return ranks
