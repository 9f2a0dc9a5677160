"""User-supplied structures that join the first generation of a search."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols

from bno_workflows.composition.formula import format_formula, parse_formula
from bno_workflows.config.settings import Settings
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import get_primitive_cell
from bno_workflows.structure.io import read_valid_structures

_logger = logging.getLogger(__name__)


def select_seeds(numbers: Sequence[int], paths: Sequence[Path]) -> list[Crystal]:
    """Return the seeds whose cell, or else primitive cell, can be repeated to these atoms."""
    seeds = (_fit_to_cell(seed, numbers) for path in paths for seed in _read_seeds(path))
    return [seed for seed in seeds if seed]


def select_system_seeds(settings: Settings) -> list[Crystal]:
    """Return the seeds that fit `settings.space`, for a variable-composition search."""
    paths = settings.search.seeds
    seeds = (_fit_to_space(seed, settings) for path in paths for seed in _read_seeds(path))
    return [seed for seed in seeds if seed]


def check_seeds(settings: Settings, formula: str | None = None) -> None:
    """Read all seeds, and log each that does not fit `formula`, or else `settings.space`."""
    space = settings.space
    target = formula or f"{'-'.join(space.elements)} with at most {space.max_atoms} atoms"
    for path in settings.search.seeds:
        for seed in _read_seeds(path):
            if formula:
                fitted_seed = _fit_to_cell(seed, parse_formula(formula))
            else:
                fitted_seed = _fit_to_space(seed, settings)
            if not fitted_seed:
                _logger.warning(
                    "The seed in %s is not used: its primitive cell %s does not fit %s.",
                    path,
                    get_primitive_cell(seed).formula,
                    target,
                )


def repeat_cell(crystal: Crystal, repeat_count: int) -> Crystal:
    """Repeat the cell along its shortest lattice vector."""
    atoms = crystal.to_ase()
    repeats = np.where(np.arange(3) == atoms.cell.lengths().argmin(), repeat_count, 1)
    return Crystal.from_ase(atoms.repeat(repeats)).sort_by_element()[0]


def _read_seeds(path: Path) -> list[Crystal]:
    return [crystal.sort_by_element()[0] for crystal in read_valid_structures(path)]


def _fit_to_cell(seed: Crystal, numbers: Sequence[int]) -> Crystal | None:
    if len(numbers) % len(seed):
        seed = get_primitive_cell(seed)
    repeat_count = len(numbers) // len(seed)
    if format_formula(seed.numbers.tolist() * repeat_count) != format_formula(numbers):
        return None
    return repeat_cell(seed, repeat_count)


def _fit_to_space(seed: Crystal, settings: Settings) -> Crystal | None:
    space = settings.space
    if len(seed) > space.max_atoms:
        seed = get_primitive_cell(seed).sort_by_element()[0]
    has_elements = {chemical_symbols[z] for z in seed.numbers} <= set(space.elements)
    return seed if has_elements and len(seed) <= space.max_atoms else None
