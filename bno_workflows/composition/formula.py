"""Parse, format and validate chemical formulas."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import gcd

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from bno_workflows.errors import BnoError

MAX_ATOM_COUNT = 400
_MAIN_GROUPS = {
    1: "H Li Na K Rb Cs",
    2: "Be Mg Ca Sr Ba",
    3: "B Al Ga In Tl",
    -3: "N P As Sb",
    -2: "O S Se Te",
    -1: "F Cl Br I",
}
_OCTET_CHARGES = {e: charge for charge, group in _MAIN_GROUPS.items() for e in group.split()}


def get_atomic_number(symbol: str) -> int:
    """Return the atomic number of `symbol`, or raise ValueError if it is not an element."""
    if not atomic_numbers.get(symbol):
        raise ValueError(f"{symbol} is not an element")
    return atomic_numbers[symbol]


def parse_formula(formula: str) -> list[int]:
    """Return the atomic number of each atom in the cell, in ascending order."""
    return sorted(_count_atoms(formula).elements())


@lru_cache(maxsize=100_000)
def _count_atoms(formula: str) -> Counter[int]:
    if not re.fullmatch(r"\s*(?:[A-Z][a-z]?(?:[1-9][0-9]{0,8})?\s*)+", formula):
        raise BnoError(
            f"{formula!r} is not a formula. Expected case-sensitive element symbols, each followed "
            "by its integer atom count in the cell, as in B2C4N2."
        )
    counts: Counter[int] = Counter()
    for symbol, count in re.findall(r"([A-Z][a-z]?)([0-9]*)", formula):
        try:
            counts[get_atomic_number(symbol)] += int(count or 1)
        except ValueError as error:
            raise BnoError(f"{formula!r} is not a formula: {error}.") from error
    if counts.total() > MAX_ATOM_COUNT:
        raise BnoError(f"{formula} has {counts.total()} atoms; the limit is {MAX_ATOM_COUNT}.")
    return counts


def format_formula(numbers: Iterable[int], *, reduced: bool = False) -> str:
    """Return the formula with elements ordered by atomic number."""
    counts = Counter(numbers)
    unit_count = gcd(*counts.values()) if reduced else 1
    return "".join(
        chemical_symbols[z] + (str(count // unit_count) if count > unit_count else "")
        for z, count in sorted(counts.items())
    )


def reduce_formula(formula: str) -> str:
    return format_formula(_count_atoms(formula).elements(), reduced=True)


def validate_elements(formula: str, elements: Sequence[str]) -> None:
    if unsupported := {chemical_symbols[z] for z in _count_atoms(formula)} - set(elements):
        raise BnoError(
            f"{formula} has {', '.join(sorted(unsupported))}, and the campaign is of "
            f"{'-'.join(elements)}. Use a campaign whose space.elements has them."
        )


def get_atomic_fractions(formula: str, elements: Sequence[str]) -> list[float]:
    counts = _count_atoms(formula)
    total = counts.total()
    return [counts[atomic_numbers[element]] / total for element in elements]


def compute_charge_imbalances(fractions: np.ndarray, elements: Sequence[str]) -> np.ndarray:
    """Return the mean octet-rule charge per atom.

    Group 14 elements and elements outside the main groups count as neutral.
    """
    return fractions @ [_OCTET_CHARGES.get(element, 0) for element in elements]
