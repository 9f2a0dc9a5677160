"""Assess search candidates by their properties at zero pressure."""

from bno_workflows.calculators.base import Calculator
from bno_workflows.config.settings import Settings
from bno_workflows.properties.pipeline import add_elasticity, run_relaxation
from bno_workflows.properties.screening import is_discovery_candidate
from bno_workflows.schemas.search import SearchState
from bno_workflows.search.evolution import HardnessObjective
from bno_workflows.search.population import Individual, select_networks
from bno_workflows.structure.crystal import Crystal


def create_hardness_objective(
    calculator: Calculator, settings: Settings
) -> HardnessObjective | None:
    """Return the hardness function, or None unless `search.objective` is "hardness"."""

    def compute_hardness_gpa(crystal: Crystal) -> float | None:
        relaxed = run_relaxation(calculator, crystal, settings)
        return add_elasticity(calculator, relaxed, settings).hardness_gpa

    return compute_hardness_gpa if settings.search.objective == "hardness" else None


def select_candidate(calculator: Calculator, state: SearchState, settings: Settings) -> int:
    """Return the index of the candidate that becomes the sample.

    This is the lowest-enthalpy (with the hardness objective, the hardest) candidate that can be a
    discovery, else the lowest-enthalpy 3D network, else the lowest-enthalpy candidate.
    """
    population = [Individual.from_candidate(candidate) for candidate in state.candidates]
    eligible = networks = list(select_networks(population))
    if settings.search.objective == "hardness":
        eligible = [individual for individual in population if individual.hardness_gpa]
        eligible.sort(key=lambda individual: -(individual.hardness_gpa or 0))
    if len({*eligible, *networks}) > 1:
        for individual in eligible:
            result = run_relaxation(calculator, individual.crystal, settings)
            if is_discovery_candidate(result, settings.discovery):  # elasticity is expensive
                result = add_elasticity(calculator, result, settings)
                if result.finalist and is_discovery_candidate(result, settings.discovery):
                    return population.index(individual)
    return population.index(networks[0]) if networks else 0
