"""Enumeration of the cell formulas of a composition space."""

from collections.abc import Iterator, Sequence

from ase.data import atomic_numbers

from bno_workflows.composition.formula import (
    format_formula,
)


def enumerate_grid_formulas(
    elements: Sequence[str], atom_count: int, step: int, even_electrons: bool
) -> list[str]:
    """Return a uniform grid of formulas of `atom_count` atoms, including elements and binaries."""
    return _enumerate_formulas(elements, atom_count // step, step, even_electrons)


def enumerate_allowed_formulas(
    elements: Sequence[str], min_atoms: int, max_atoms: int, even_electrons: bool
) -> list[str]:
    return [
        formula
        for atom_count in range(min_atoms, max_atoms + 1)
        for formula in _enumerate_formulas(elements, atom_count, 1, even_electrons)
    ]


def _enumerate_formulas(
    elements: Sequence[str], unit_count: int, step: int, even_electrons: bool
) -> list[str]:
    cells = (
        [
            atomic_numbers[e]
            for e, n in zip(elements, partition, strict=True)
            for _ in range(n * step)
        ]
        for partition in _enumerate_partitions(unit_count, len(elements))
    )
    return [format_formula(cell) for cell in cells if not (even_electrons and sum(cell) % 2)]


def _enumerate_partitions(total: int, part_count: int) -> Iterator[tuple[int, ...]]:
    if part_count == 1:
        yield (total,)
        return
    for first in range(total, -1, -1):
        for rest in _enumerate_partitions(total - first, part_count - 1):
            yield first, *rest
