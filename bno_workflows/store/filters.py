"""User conditions, such as `hardness_gpa>45`, as MongoDB queries. Values are never operators."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from bno_workflows.composition.formula import format_formula, parse_formula
from bno_workflows.errors import BnoError
from bno_workflows.schemas.samples import Sample

_FIELD_TYPES = {
    name: next(iter(get_args(field.annotation)), field.annotation)
    for name, field in Sample.model_fields.items()
}
SCALAR_FIELDS = {
    name: field_type
    for name, field_type in _FIELD_TYPES.items()
    if field_type in (bool, int, float, str) and name != "reasons"
}
# Only a verification has gaps. The first path that has a value applies.
_GAP_PATHS = {
    "gap_ev": ["verification.electronic.pbe_gap_ev", "verification.check.gap_ev"],
    "mbj_gap_ev": ["verification.electronic.mbj_gap_ev"],
}
_QUERY_FIELDS = SCALAR_FIELDS | dict.fromkeys(_GAP_PATHS, float)
_OPERATORS = {
    ">=": "$gte",
    "<=": "$lte",
    "!=": "$ne",
    "==": "$eq",
    "=": "$eq",
    ">": "$gt",
    "<": "$lt",
}
_CONDITION_PATTERN = re.compile(rf"\s*(\w+)\s*({'|'.join(_OPERATORS)})\s*(.*?)\s*", re.DOTALL)


def validate_field(name: str) -> str:
    if name.lower() not in _QUERY_FIELDS:
        suggestions = get_close_matches(name.lower(), _QUERY_FIELDS, 1, 0.4) or list(_QUERY_FIELDS)
        raise BnoError(f"There is no field `{name}`. Did you mean {', '.join(suggestions)}?")
    return name.lower()


def get_projection(field: str) -> Any:
    """Return the MongoDB projection of a valid field."""
    if field in _GAP_PATHS:
        return {"$ifNull": [*(f"${path}" for path in _GAP_PATHS[field]), None]}
    return 1


def parse_conditions(conditions: Iterable[str]) -> dict[str, Any]:
    """Return the query for samples that meet all `conditions`."""
    clauses = [_parse_condition(condition) for condition in conditions]
    return {"$and": clauses} if clauses else {}


def _parse_condition(condition: str) -> dict[str, Any]:
    if not (match := _CONDITION_PATTERN.fullmatch(condition)):
        raise BnoError(f"`{condition}` is no condition. Write one as in 'hardness_gpa>45'.")
    field, text = validate_field(match[1]), match[3]
    try:
        value: Any = TypeAdapter(_QUERY_FIELDS[field]).validate_python(text)
    except ValidationError as error:
        raise BnoError(f"`{condition}`: {error.errors()[0]['msg']}.") from error
    if field.endswith("formula"):
        value = format_formula(parse_formula(text), reduced=field == "reduced_formula")
    comparison = {_OPERATORS[match[2]]: value}
    if paths := _GAP_PATHS.get(field):
        return {
            "$or": [dict.fromkeys(paths[:i]) | {path: comparison} for i, path in enumerate(paths)]
        }
    return {field: comparison}
