"""Checks of settings that need their calculators or files, made before anything is stored."""

from collections.abc import Iterable

import numpy as np

from bno_workflows.calculators.factory import create_calculator
from bno_workflows.composition.formula import get_atomic_number
from bno_workflows.config.settings import CalculatorSettings, Settings
from bno_workflows.errors import BnoError
from bno_workflows.properties.known_phases import load_known_phases
from bno_workflows.search.seeds import check_seeds


def validate_calculators(calculators: Iterable[CalculatorSettings], numbers: Iterable[int]) -> None:
    """Raise a BnoError unless each calculator supports all of these atomic numbers."""
    unique_numbers = np.unique(list(numbers))
    for calculator in calculators:
        create_calculator(calculator).check_elements(unique_numbers)


def validate_campaign_settings(settings: Settings) -> None:
    numbers = np.array([get_atomic_number(element) for element in settings.space.elements])
    validate_calculators(settings.calculators, numbers)
    check_seeds(settings)
    load_known_phases(settings.discovery.known_phases)
    if settings.calculator.is_dft:  # it calculates isolated atoms when a Firework needs them
        return
    if create_calculator(settings.calculator).get_isolated_atoms_energy_ev(numbers) is None:
        raise BnoError(
            "A campaign needs cohesive energies: set calculator.atom_energies_ev for "
            f"{', '.join(settings.space.elements)}, or set it to `calculate`."
        )
