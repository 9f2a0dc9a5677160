"""Select the best distinct structures in a USPEX run directory."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pymatgen.core import Structure
from pymatgen.core.structure_matcher import StructureMatcher

from bno_workflows.composition.convex_hull import ConvexHull
from bno_workflows.composition.formula import format_formula
from bno_workflows.errors import BnoError
from bno_workflows.schemas.search import UspexStructure
from bno_workflows.search.uspex.parsers import (
    Individual,
    read_geometries,
    read_individuals,
    read_text,
)
from bno_workflows.structure.crystal import Crystal

DEFAULT_FIXED_COUNT = 5
DEFAULT_VARIABLE_COUNT = 50
# Later files take precedence. Those with `_unrelaxed` or `_order` in their names are not results.
_GEOMETRY_FILES = (
    "BESTgatheredPOSCARS",
    "extended_convex_hull_POSCARS",
    "goodStructures_POSCARS",
    "good_structures_POSCARS",
    "best_structure_POSCAR",
    "gatheredPOSCARS",
)
_PRESSURE = re.compile(
    r"^\s*([-+.\de]+)\s*:\s*ExternalPressure|externalPressure\W+?([-+.\de]+)", re.I | re.M
)

_log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    row: Individual
    crystal: Crystal


def read_uspex(folder: str | Path, top: int | None = None) -> list[UspexStructure]:
    """Read the best distinct structures of a USPEX search.

    Parameters
    ----------
    folder
        The run directory, or one of its results directories.
    top
        The maximum number of structures. By default 5, or 50 for a variable composition.

    Returns
    -------
    list of UspexStructure
        Sorted by enthalpy. For a variable composition, the best structure of each composition,
        sorted by energy above the hull.

    Raises
    ------
    BnoError
        If the output files are missing, truncated or inconsistent.
    """
    directories = _select_results_directories(Path(folder))
    entries = [entry for directory in directories for entry in _read_entries(directory)]
    by_composition: dict[str, list[_Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.row.enthalpy_ev):
        by_composition[format_formula(entry.crystal.numbers.tolist(), reduced=True)].append(entry)
    if not entries:
        raise BnoError(f"{directories[-1] / 'Individuals'} lists no structure that was relaxed.")
    selected: list[tuple[_Entry, float | None]]
    if len(by_composition) == 1:
        (ranking,) = by_composition.values()
        selected = [
            (entry, None) for entry in islice(_iter_distinct(ranking), top or DEFAULT_FIXED_COUNT)
        ]
    else:
        selected = [
            *_sort_by_energy_above_hull([ranking[0] for ranking in by_composition.values()])
        ]
        selected = selected[: top or DEFAULT_VARIABLE_COUNT]
    pressure_gpa = _read_pressure_gpa(directories[-1])
    return [
        UspexStructure(
            id=entry.row.id,
            formula=entry.crystal.formula,
            enthalpy_ev_per_atom=entry.row.enthalpy_ev,
            above_hull_ev_per_atom=above_hull_ev,
            pressure_gpa=pressure_gpa,
            origin=entry.row.origin,
            structure=entry.crystal.sort_by_element()[0].as_dict(),
        )
        for entry, above_hull_ev in selected
    ]


def list_results_directories(directory: Path) -> list[Path]:
    """Return the results directories that contain a table, oldest first."""
    candidates = [path.parent for path in directory.glob("results*/Individuals")]
    numbered = [path for path in candidates if re.fullmatch(r"results\d+", path.name)]
    return sorted(numbered, key=lambda path: int(path.name.removeprefix("results")))


def _select_results_directories(directory: Path) -> list[Path]:
    """Return all results directories for USPEX 25, which resumes in a new one; else the last."""
    directories = (
        [directory]
        if (directory / "Individuals").is_file()
        else list_results_directories(directory)
    )
    if not directories:
        raise BnoError(f"{directory} is not a USPEX directory: it has no results1/Individuals.")
    is_version_25 = read_text(directories[-1] / "Individuals").lstrip().startswith("generation")
    return directories if is_version_25 else directories[-1:]


def _read_entries(directory: Path) -> Iterator[_Entry]:
    rows = read_individuals(directory / "Individuals")
    geometries: dict[int, Crystal] = {}
    for path in filter(Path.exists, (directory / name for name in _GEOMETRY_FILES)):
        geometries |= read_geometries(path)
    if rows and not geometries:
        raise BnoError(f"{directory} has no structures: gatheredPOSCARS is missing or empty.")
    entries = [_Entry(row, geometries[row.id]) for row in rows if row.id in geometries]
    for row, crystal in entries:
        if row.atom_count != len(crystal):
            raise BnoError(
                f"{directory}: structure {row.id} has {row.atom_count} atoms in Individuals, but "
                f"its POSCAR has {len(crystal)}. The files are not from one search."
            )
    if len(entries) < len(rows):
        _log.warning(
            "%s: %d of %d structures have no POSCAR, and are skipped.",
            directory,
            len(rows) - len(entries),
            len(rows),
        )
    yield from entries


def _iter_distinct(ranking: list[_Entry]) -> Iterator[_Entry]:
    """Skip duplicates. Our fingerprint is too strict for loose relaxations, too lax for alloys."""
    matcher = StructureMatcher()
    distinct: list[Structure] = []
    for entry in ranking:
        structure = entry.crystal.to_pymatgen()
        if not any(matcher.fit(structure, other) for other in reversed(distinct)):
            distinct.append(structure)
            yield entry


def _sort_by_energy_above_hull(entries: list[_Entry]) -> list[tuple[_Entry, float]]:
    phases = [entry.crystal.numbers for entry in entries]
    hull = ConvexHull(phases, [entry.row.enthalpy_ev for entry in entries])
    above_hull_ev = [
        round(max(0.0, hull.get_energy_above_hull_ev(crystal.numbers, row.enthalpy_ev) or 0), 6)
        for row, crystal in entries
    ]
    return sorted(zip(entries, above_hull_ev, strict=True), key=lambda pair: pair[1])


def _read_pressure_gpa(directory: Path) -> float | None:
    """Return None if there is no input file."""
    inputs = (
        directory / "Parameters.txt",
        directory.parent / "INPUT.txt",
        directory.parent / "input.uspex",
    )
    for path in filter(Path.exists, inputs):
        match = _PRESSURE.search(read_text(path))
        return float(match[1] or match[2]) if match else 0.0
    return None
