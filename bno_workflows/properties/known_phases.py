"""Recognition of phases that are already known, by structure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import ase.io

from bno_workflows import data
from bno_workflows.composition.formula import reduce_formula
from bno_workflows.errors import BnoError
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import compute_dimensionality
from bno_workflows.structure.io import read_structures
from bno_workflows.structure.matching import match_crystals, reduce_for_matching
from bno_workflows.structure.standard_cell import standardize_cell
from bno_workflows.structure.validation import validate_structure

# Wide enough for two levels of theory, or for a measured structure.
MAX_NETWORK_STRAIN = 0.06
MAX_VAN_DER_WAALS_STRAIN = 0.35
MAX_DISPLACEMENT_A = 0.2


@dataclass(frozen=True, eq=False)
class KnownPhase:
    name: str
    crystal: Crystal

    @cached_property
    def reduced_formula(self) -> str:
        return reduce_formula(self.crystal.formula)

    @cached_property
    def primitive_cell(self) -> Crystal:
        return reduce_for_matching(self.crystal)

    def match_cell(self, primitive_cell: Crystal) -> bool:
        cells = self.primitive_cell, primitive_cell
        if match_crystals(*cells, MAX_NETWORK_STRAIN, MAX_DISPLACEMENT_A):
            return True
        # The spacing of layers and molecules depends strongly on the level of theory. So large a
        # strain can also change the stacking, which the space group then shows.
        return (
            match_crystals(*cells, MAX_VAN_DER_WAALS_STRAIN, MAX_DISPLACEMENT_A)
            and compute_dimensionality(cells[0]) == compute_dimensionality(cells[1]) < 3
            and len({standardize_cell(cell).space_group_symbol for cell in cells}) == 1
        )


def find_known_phase(crystal: Crystal, paths: Sequence[Path]) -> str | None:
    """Return the name of the first bundled phase, or phase in `paths`, that `crystal` matches."""
    reduced_formula = reduce_formula(crystal.formula)
    phases = [p for p in load_known_phases(paths) if p.reduced_formula == reduced_formula]
    if not phases:
        return None
    primitive_cell = reduce_for_matching(crystal)
    return next((phase.name for phase in phases if phase.match_cell(primitive_cell)), None)


def load_known_phases(paths: Sequence[Path]) -> list[KnownPhase]:
    """Load the bundled phases and those in `paths`. Raise BnoError for an invalid file."""
    try:
        return _load_phases(tuple((path, path.stat().st_mtime_ns) for path in paths))
    except OSError as error:
        raise BnoError(f"discovery.known_phases: {error.strerror}: {error.filename}") from error
    except BnoError as error:
        raise BnoError(f"discovery.known_phases: {error}") from error


@cache
def _load_phases(file_versions: tuple[tuple[Path, int], ...]) -> list[KnownPhase]:
    crystals = {
        atoms.info["name"]: Crystal.from_ase(atoms)
        for path in (data.REFERENCE_PHASES, data.KNOWN_POLYMORPHS)
        for atoms in ase.io.iread(path, format="extxyz", do_not_split_by_at_sign=True)
    }
    for path, _ in file_versions:
        stem = re.sub(r"[^A-Za-z0-9_.+-]", "_", Path(path.name.removesuffix(".gz")).stem)
        for crystal in _read_valid_crystals(path):
            name, suffix = stem, 1
            while name in crystals:
                suffix += 1
                name = f"{stem}_{suffix}"
            crystals[name] = crystal
    return [KnownPhase(name, crystal) for name, crystal in crystals.items()]


def _read_valid_crystals(path: Path) -> list[Crystal]:
    crystals = read_structures(path)
    try:
        return [validate_structure(crystal) for crystal in crystals]
    except BnoError as error:
        raise BnoError(f"{path}: {error}") from error
