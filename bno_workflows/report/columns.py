"""The columns of the paper's table 1, shared by the terminal, the pages and LaTeX."""

import re
from typing import Any, NamedTuple

from bno_workflows.schemas.results import Result

# A formula, alone or as a hyphenated part of a name such as beta-C3N4 or B9N7O3-2.
FORMULA_PATTERN = re.compile(r"(?<![^-_])(?:[A-Z][a-z]?\d*)+(?![^-_])")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


class Column(NamedTuple):
    """A numeric column. In `symbol`, the text after an underscore is a subscript."""

    symbol: str
    unit: str
    field: str
    format_spec: str
    scale: int = 1

    def format_value(self, row: dict[str, Any]) -> str:
        return format_number(row.get(self.field), self.format_spec, self.scale)


COLUMNS = (
    Column("ρ", "/Å³", "density_per_a3", ".3f"),
    Column("K", "GPa", "bulk_modulus_gpa", ".0f"),
    Column("G", "GPa", "shear_modulus_gpa", ".0f"),
    Column("E", "GPa", "youngs_modulus_gpa", ".0f"),
    Column("ν", "", "poisson_ratio", ".3f"),
    Column("A_U", "", "universal_anisotropy", ".2f"),
    Column("K_IC", "MPa√m", "fracture_toughness_mpa_sqrt_m", ".2f"),
    Column("H", "GPa", "hardness_gpa", ".1f"),
    Column("E_coh", "eV", "cohesive_energy_ev", ".3f"),
    Column("E_form", "meV", "formation_energy_ev", "z.0f", 1000),
    Column("±E", "meV", "energy_error_ev", ".0f", 1000),
)
GAP_COLUMNS = Column("PBE gap", "eV", "gap_ev", ".2f"), Column("mBJ gap", "eV", "mbj_gap_ev", ".2f")


def format_number(value: float | None, format_spec: str, scale: int = 1) -> str:
    return "-" if value is None else format(value * scale, format_spec)


def format_subscripts(name: str) -> str:
    return FORMULA_PATTERN.sub(lambda match: match[0].translate(_SUBSCRIPTS), name)


def get_display_name(result: Result) -> str:
    """Return the crystal's name in tables, figures and file names."""
    return getattr(result, "name", None) or result.known_phase or result.formula


def build_rows(result: Result) -> list[dict[str, Any]]:
    """Build the result's row and, if it was verified, the verification level's row."""
    row: dict[str, Any] = dict(result) | {"name": get_display_name(result)}
    if not (verification := row.get("verification")):
        return [row]
    verified_row = dict(verification.check)
    if verification.result and verification.result.converged:
        verified_row |= dict(verification.result)
    if electronic := verification.electronic:
        verified_row |= {"gap_ev": electronic.pbe_gap_ev, "mbj_gap_ev": electronic.mbj_gap_ev}
    for field in "name", "formula", "reduced_formula", "discovery", "reasons":
        verified_row[field] = row[field]
    return [row, verified_row | {"level": verification.level}]
