"""Parsers for USPEX's three file dialects: 9 and 10, the Python line of 2021 to 2023, and 25."""

import re
from collections.abc import Iterator
from math import isfinite
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bno_workflows.composition.formula import get_atomic_number
from bno_workflows.errors import BnoError
from bno_workflows.structure.crystal import Crystal

MIN_FAILURE_SENTINEL_EV = 900.0  # per cell; USPEX and its callbacks use 999, 5555 and 100000
_FIELD = re.compile(r"\[[^\]]*\]|[^\s\[]+")
_TITLE = re.compile(r"^(?:EA|(?:\w+=\S+ )*number=)(\d+)\b.*\n", re.MULTILINE)
_CLASSIC_COLUMNS = ["gen", "id", "origin", "composition", "enthalpy"]
# For id, origin, composition and enthalpy.
_COLUMN_NAMES = (
    ("id", "origin", "composition", "enthalpy"),
    ("id", "origin", "composition", "enthalpy (ev)"),
    ("number", "origin", "num_atoms_all", "energy"),
)


class Individual(NamedTuple):
    id: int
    origin: str
    atom_count: int
    enthalpy_ev: float  # per atom


def read_individuals(path: Path) -> list[Individual]:
    """Read an Individuals table, skipping failed relaxations."""
    rows = list(_iter_rows(path))
    if rows and rows[0][1][0].isdigit():
        header = _CLASSIC_COLUMNS
    else:
        header = [name.lower() for name in rows.pop(0)[1]] if rows else _CLASSIC_COLUMNS
    names = next((names for names in _COLUMN_NAMES if set(names) <= set(header)), None)
    if names is None:
        raise BnoError(f"{path} has columns that no known USPEX writes: {' '.join(header)[:200]}.")
    rows = [row for row in rows if not row[1][0].startswith("(")]  # skip the line of units
    last_required_index = max(map(header.index, names))
    individuals = []
    for line_number, fields in rows:
        try:
            if len(fields) <= last_required_index + 1:  # otherwise the enthalpy may be truncated
                raise ValueError("it has too few columns")
            identifier, origin, counts, enthalpy = (fields[header.index(name)] for name in names)
            cell_ev = float(enthalpy.replace("N/A", "nan"))
            atom_count = sum(map(int, re.findall(r"\d+", counts)))
            if isfinite(cell_ev) and cell_ev < MIN_FAILURE_SENTINEL_EV:
                individuals.append(
                    Individual(int(identifier), origin, atom_count, cell_ev / atom_count)
                )
        except (ValueError, IndexError, ZeroDivisionError) as error:
            raise BnoError(
                f"{path}, line {line_number}, is truncated or malformed: {error}."
            ) from error
    return individuals


def count_rows(path: Path) -> int:
    """Count the data rows. The file may be incomplete."""
    return sum(fields[0].isdigit() for _, fields in _iter_rows(path))


def read_geometries(path: Path) -> dict[int, Crystal]:
    """Read concatenated POSCARs, keyed by ID."""
    parts = _TITLE.split(read_text(path))[1:]
    geometries = {}
    for identifier, poscar in zip(parts[::2], parts[1::2], strict=True):
        try:
            geometries[int(identifier)] = _parse_poscar(
                [row.split() for row in poscar.splitlines()]
            )
        except (ValueError, IndexError) as error:
            raise BnoError(f"{path}: structure {identifier} is truncated or malformed.") from error
    return geometries


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _iter_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    for line_number, text in enumerate(read_text(path).splitlines(), 1):
        if text.startswith("|"):
            yield line_number, [field.strip() for field in text.strip().strip("|").split("|")]
        elif text.strip() and not text.startswith("+"):
            yield line_number, _FIELD.findall(text) or [text]


def _parse_poscar(rows: list[list[str]]) -> Crystal:
    """Parse a POSCAR without its title, 20 times faster than pymatgen does."""
    rows = [row for row in rows if row]
    numbers = np.repeat([get_atomic_number(symbol) for symbol in rows[4]], list(map(int, rows[5])))
    fractions = np.array([row[:3] for row in rows[7:]], float)
    cell_a = float(rows[0][0]) * np.array(rows[1:4], float)
    if rows[6][0][0] not in "Dd" or fractions.shape != (len(numbers), 3):
        raise ValueError
    if not (np.isfinite(fractions).all() and abs(np.linalg.det(cell_a)) > 0.1):
        raise ValueError
    return Crystal.from_fractional_coordinates(numbers, cell_a, fractions)
