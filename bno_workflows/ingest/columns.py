"""Mapping of column headings to result fields, and validation of the values."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ase.data import chemical_symbols

from bno_workflows.composition.formula import format_formula, parse_formula
from bno_workflows.errors import BnoError
from bno_workflows.schemas.results import Result
from bno_workflows.structure import geometry
from bno_workflows.structure.crystal import Crystal

IDENTIFIER_FIELDS = {"formula", "level"}
DENSITY_TOLERANCE = 0.05
_MISSING_VALUES = {"", "-", "\N{EN DASH}", "na", "n/a", "#n/a", "nan", "none", "null"}
_BOOLEANS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)
# A letter with no unit is a property in GPa only if its column reaches this value. Below it,
# k can be Pugh's ratio or a toughness, H an enthalpy and G a Gibbs energy.
_MIN_PEAK_VALUES_GPA = {"k": 15, "b": 15, "h": 1, "g": 1}
_PRESSURE_UNIT_PATTERN = r"[kmgt]?pa|[km]?bar|kgf?(per)?mm2|n(per)?mm2|[km]?si|psi|hv|ev(per)?[aå]3"


class _Column(NamedTuple):
    name_pattern: str  # patterns match text as `_normalize_text` returns it
    unit_pattern: str = ""
    unit: str = ""
    min_value: float = 0
    max_value: float = 0


_EV_PER_ATOM = "ev|ev(per)?atom", "eV per atom"
_COLUMNS = {
    "formula": _Column("(chemical)?formula|composition|compound|crystal"),
    "cohesive_energy_ev": _Column("cohesive(energy)?|ecoh", *_EV_PER_ATOM, 0, 12),
    "formation_energy_ev": _Column("formationenergy|eform", *_EV_PER_ATOM, -6, 6),
    "density_per_a3": _Column(
        "density|rho|ρ", "(atoms?|1)?(per)?(a|å|ang)3", "atoms per Å³", 0, 0.4
    ),
    "hardness_gpa": _Column("(vickers)?hardness|hv?", "gpa", "GPa", -10, 250),
    "bulk_modulus_gpa": _Column("bulkmodulus|k|b", "gpa", "GPa", -1000, 1000),
    "shear_modulus_gpa": _Column("shearmodulus|g", "gpa", "GPa", -1000, 1000),
    "level": _Column("level"),
    "elastically_stable": _Column("elasticallystable"),
    "dynamically_stable": _Column("dynamicallystable"),
}


def match_field(heading: str) -> str | None:
    """Return the field that a heading names in the field's unit."""
    for field, column in _COLUMNS.items():
        pattern = f"(?:{column.name_pattern})(?:{column.unit_pattern})?"
        if re.fullmatch(pattern, _normalize_text(heading)):
            return field
    return None


def match_fields(headings: Sequence[str], columns: Sequence[Iterable[Any]]) -> list[str | None]:
    """Return each column's field, or None to skip it. The values resolve ambiguous headings."""
    fields = [match_field(heading) for heading in headings]
    symbols = [_normalize_text(heading) for heading in headings]
    for index, symbol in enumerate(symbols):
        numbers = _collect_numbers(columns[index]) if symbol in _MIN_PEAK_VALUES_GPA else []
        if numbers and max(numbers) < _MIN_PEAK_VALUES_GPA[symbol]:
            # Skipping a negative shear modulus would store an unstable crystal as stable.
            if symbol == "g" and fields.count("shear_modulus_gpa") == 1:
                raise BnoError(
                    f"`{headings[index]}` is at most {max(numbers):g}, so it may be a Gibbs "
                    "energy; name the column `G (GPa)` or `G (eV)`"
                )
            fields[index] = None
        # B can also be a count of boron atoms, and b a lattice parameter.
        if symbol == "b" and ({"a", "c", "n", "o"} & {*symbols} or not {"g", "ggpa"} & {*symbols}):
            fields[index] = None
    for letter in "b", "k", "B", "K":  # from the weakest heading of the bulk modulus
        for index, heading in enumerate(headings):
            if heading.strip() == letter and fields.count("bulk_modulus_gpa") > 1:
                fields[index] = None
    for heading, field in zip(headings, fields, strict=True):
        if not field:
            _validate_skipped_heading(heading, fields)
        elif fields.count(field) > 1:
            raise BnoError(f"two columns give {field}")
    return fields


def _validate_skipped_heading(heading: str, fields: Collection[str | None]) -> None:
    """Reject a property in another unit, unless a second column has it in the expected unit."""
    name, *remainder = map(_normalize_text, re.split(r"[(\[,/]", heading, maxsplit=1))
    if not remainder:
        return
    for field, column in _COLUMNS.items():
        if field in fields or not column.unit or not re.fullmatch(column.name_pattern, name):
            continue
        # K/G, H (eV) and b (Å) are other quantities, not these in other units.
        is_symbol = column.unit == "GPa" and len(name) <= 2
        if not is_symbol or re.fullmatch(f"(?:{_PRESSURE_UNIT_PATTERN})|gpa.+", remainder[0]):
            raise BnoError(f"`{heading}` must be in {column.unit}")


def build_result(
    raw_values: Mapping[str, Any], crystal: Crystal | None, level: str, elements: Collection[str]
) -> Result:
    """Build a result from values by field. `elements` disambiguate a lowercase formula."""
    values: dict[str, Any] = {
        field: _parse_value(field, raw_value)
        for field, raw_value in raw_values.items()
        if field not in IDENTIFIER_FIELDS and str(raw_value).strip().lower() not in _MISSING_VALUES
    }
    if crystal:
        atomic_numbers = crystal.numbers.tolist()
        density = len(crystal) / crystal.volume_a3
        if abs(values.setdefault("density_per_a3", density) / density - 1) > DENSITY_TOLERANCE:
            raise BnoError(
                f"density is {values['density_per_a3']:g}, but the structure has {density:.4f} "
                "atoms per Å³"
            )
        values = geometry.describe_geometry(crystal) | values
    else:
        atomic_numbers = _parse_formula_field(str(raw_values.get("formula", "")), elements)
    for field in "bulk_modulus_gpa", "shear_modulus_gpa":
        if field in values and values[field] <= 0:
            if values.get("elastically_stable"):
                raise BnoError(f"{field} is {values[field]:g}, but elastically_stable is true")
            values["elastically_stable"] = False
            values.pop("hardness_gpa", None)
    if "hardness_gpa" in values:
        values["hardness_gpa"] = max(0.0, values["hardness_gpa"])  # Chen's formula goes below zero
        values.setdefault("elastically_stable", True)
    values["formula"] = format_formula(atomic_numbers)
    values["reduced_formula"] = format_formula(atomic_numbers, reduced=True)
    return Result.model_validate(values | {"level": level, "converged": True})


def _normalize_text(text: str) -> str:
    """Keep lowercase letters and digits, and the prime of a pressure derivative such as K'."""
    text = unicodedata.normalize("NFKC", text).lower().replace("\N{PRIME}", "'")
    return re.sub(r"[^\w']|_", "", re.sub(r"^\s*'(.*)'\s*$", r"\1", text))


def _parse_number(raw_value: Any) -> float:
    # No accepted value exceeds 1000, so a comma is a decimal separator.
    return float(str(raw_value).replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def _collect_numbers(raw_values: Iterable[Any]) -> list[float]:
    numbers = []
    for raw_value in raw_values:
        if str(raw_value).strip().lower() not in _MISSING_VALUES:
            with suppress(ValueError):
                numbers.append(_parse_number(raw_value))
    return numbers


def _parse_value(field: str, raw_value: Any) -> float | bool:
    column = _COLUMNS[field]
    if not column.unit:
        if (boolean := _BOOLEANS.get(str(raw_value).strip().lower())) is None:
            raise BnoError(f"{field} is `{raw_value}`; expected true or false")
        return boolean
    try:
        number = _parse_number(raw_value)
    except ValueError:
        raise BnoError(f"{field} is `{raw_value}`; expected a number") from None
    if not column.min_value < number <= column.max_value:
        raise BnoError(
            f"{field} is {raw_value}; in {column.unit} it must be between {column.min_value:g} "
            f"and {column.max_value:g}"
        )
    return number


def _parse_formula_field(formula: str, elements: Collection[str]) -> list[int]:
    formula = unicodedata.normalize("NFKC", formula).strip()
    if formula.islower():
        atomic_numbers = parse_formula(formula.upper())
        if {chemical_symbols[z] for z in atomic_numbers} <= set(elements):
            return atomic_numbers
    return parse_formula(formula)
