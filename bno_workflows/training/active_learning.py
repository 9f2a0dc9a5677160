"""Select structures for labeling by low enthalpy and by high extrapolation grade."""

from collections.abc import Sequence

import numpy as np

from bno_workflows.calculators.base import Calculator
from bno_workflows.calculators.relaxation import COARSE, is_physical, relax_batch
from bno_workflows.composition.formula import parse_formula
from bno_workflows.config.settings import SearchSettings
from bno_workflows.errors import BnoError, SetupError
from bno_workflows.search.evolution import evolve_structures
from bno_workflows.search.random_symmetric import generate_symmetric_crystal
from bno_workflows.structure.crystal import Crystal

ENERGY_WINDOW_EV = 0.3  # per atom, above the best enthalpy
STRAIN_STD = 0.012
RATTLE_STD_A = 0.02


def select_for_labeling(
    calculator: Calculator, formula: str, settings: SearchSettings, count: int, seed: Sequence[int]
) -> list[Crystal]:
    """Return up to `count` structures, alternating lowest enthalpy and highest extrapolation.

    They are random and unrelaxed if the calculator lacks an element or the search has no result.
    """
    numbers = np.array(parse_formula(formula))
    rng = np.random.default_rng([*seed, *formula.encode()])
    remaining = _search_low_enthalpy_structures(calculator, formula, settings, seed)
    if not remaining:
        return [
            _perturb_structure(generate_symmetric_crystal(numbers, rng), rng).reduce_cell()
            for _ in range(count)
        ]
    selected: list[Crystal] = []
    while remaining and len(selected) < count:
        extrapolations = [calculator.compute_extrapolation(crystal) or 0 for crystal in remaining]
        selected.append(remaining.pop(int(np.argmax(extrapolations)) if len(selected) % 2 else 0))
    return [_prepare_for_labeling(calculator, crystal, rng) for crystal in selected]


def _search_low_enthalpy_structures(
    calculator: Calculator, formula: str, settings: SearchSettings, seed: Sequence[int]
) -> list[Crystal]:
    """Return the last generation's structures within `ENERGY_WINDOW_EV`, best first."""
    try:
        calculator.check_elements(np.array(parse_formula(formula)))
    except SetupError:
        raise
    except BnoError:
        return []
    states = evolve_structures(calculator, formula, settings, seed, keep_extrapolated=True)
    *_, last_generation, _ = states
    candidates = last_generation.candidates
    return [
        Crystal.from_dict(candidate.structure)
        for candidate in candidates
        if candidate.enthalpy_ev < candidates[0].enthalpy_ev + ENERGY_WINDOW_EV
    ]


def _prepare_for_labeling(
    calculator: Calculator, crystal: Crystal, rng: np.random.Generator
) -> Crystal:
    """Perturb `crystal`, usually after relaxing it at 0 GPa, to sample both pressures."""
    if rng.random() < 2 / 3:
        (relaxed,) = relax_batch(calculator, [crystal], 0, COARSE)
        if relaxed.converged and is_physical(calculator, relaxed):
            crystal = relaxed.crystal
    return _perturb_structure(crystal, rng).reduce_cell()


def _perturb_structure(crystal: Crystal, rng: np.random.Generator) -> Crystal:
    """Apply a random strain and displacements, so that forces and stress encode the stiffness."""
    strain = rng.normal(0, STRAIN_STD, (3, 3))
    cell_a = crystal.cell_a @ (np.eye(3) + (strain + strain.T) / 2)
    return Crystal.from_fractional_coordinates(
        crystal.numbers, cell_a, crystal.fractional_coordinates
    ).rattle_atoms(RATTLE_STD_A, rng)
