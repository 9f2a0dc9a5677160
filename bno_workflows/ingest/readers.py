"""Readers for the inputs of `bno import`. All files are read before anything is stored."""

import csv
import io
import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from bno_workflows.composition.formula import reduce_formula
from bno_workflows.config.settings import Settings
from bno_workflows.errors import BnoError
from bno_workflows.ingest.columns import IDENTIFIER_FIELDS, build_result, match_field, match_fields
from bno_workflows.schemas.results import Result
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.io import (
    detect_format,
    parse_json_item,
    read_text,
    read_valid_structures,
)
from bno_workflows.structure.validation import validate_structure

MAX_FILE_CHARACTERS = 300_000_000
MAX_ROW_COUNT = 100_000
MAX_TITLE_ROW_COUNT = 50

_logger = logging.getLogger(__name__)


class ImportedData(NamedTuple):
    results: list[tuple[str, Result]]  # with their source locations
    structures: list[Crystal]  # without properties


def read_data(paths: Sequence[Path], level: str, settings: Settings) -> ImportedData:
    data = ImportedData([], [])
    if directories := [path for path in paths if path.is_dir()]:
        from bno_workflows.ingest.vasp import read_vasp_directories  # imports pymatgen

        data.results.extend(read_vasp_directories(directories, level, settings))
    elements = {"B", "C", "N", "O", *settings.space.elements}
    for path in (path for path in paths if not path.is_dir()):
        suffixes = {suffix.lower() for suffix in path.suffixes}
        if suffixes & {".xlsx", ".xls", ".ods"}:
            raise BnoError(f"{path} is a spreadsheet. Save it as CSV in UTF-8.")
        if suffixes & {".csv", ".tsv"} or (
            ".txt" in suffixes and not detect_format(read_text(path, MAX_FILE_CHARACTERS))
        ):
            data.results.extend(_read_table(path, level, elements))
        elif ".json" in suffixes:
            results, structures = _read_json_list(path, level)
            data.results.extend(results)
            data.structures.extend(structures)
        else:
            data.structures.extend(read_valid_structures(path))
    return data


@contextmanager
def _prefix_errors(source_location: str) -> Iterator[None]:
    try:
        yield
    except (BnoError, csv.Error) as error:
        raise BnoError(f"{source_location}: {str(error).rstrip('.')}.") from error


def _read_utf8_text(path: Path) -> str:
    text = read_text(path, MAX_FILE_CHARACTERS)
    if "\N{REPLACEMENT CHARACTER}" in text:
        raise BnoError(f"{path} is not valid UTF-8 text. Save it in that encoding.")
    return text


def _read_table(path: Path, level: str, elements: Collection[str]) -> list[tuple[str, Result]]:
    lines = io.StringIO(_read_utf8_text(path)).readlines()
    if len(lines) > MAX_ROW_COUNT:
        raise BnoError(f"{path} has more than {MAX_ROW_COUNT:,} lines.")
    header_index, delimiter, headings = _find_header(path, lines)
    first_line_number = header_index + 2
    reader = csv.reader(
        lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows = {}
    while True:
        line_number = first_line_number + reader.line_num
        with _prefix_errors(f"{path}, line {line_number}"):
            if (row := next(reader, None)) is None:
                break
            if not "".join(row).strip() or row == headings or row[0].startswith("#"):
                continue
            if len(row) < len(headings) or "".join(row[len(headings) :]).strip():
                raise BnoError(f"the row has {len(row)} fields; the header has {len(headings)}")
            rows[line_number] = row
    if not rows:
        raise BnoError(f"{path} has no row below its header.")
    with _prefix_errors(f"{path}, line {header_index + 1}"):
        fields = match_fields(headings, list(zip_longest(*rows.values())))
        if not {*fields} - {None, *IDENTIFIER_FIELDS}:
            raise BnoError("no column is a property; add the units, as in `K (GPa)`")
    skipped = [name for name, field in zip(headings, fields, strict=True) if name and not field]
    if skipped:
        _logger.info("%s: these columns are not read: %s", path, ", ".join(skipped))
    results = []
    levels: set[str] = set()
    for line_number, row in rows.items():
        with _prefix_errors(f"{path}, line {line_number}"):
            values = {field: value for field, value in zip(fields, row, strict=False) if field}
            _record_single_level(levels, values)
            result = build_result(values, None, level, elements)
        results.append((f"{path.name}, line {line_number}", result))
    return results


def _record_single_level(levels: set[str], values: Mapping[str, object]) -> None:
    if level := str(values.get("level") or "").strip():
        levels.add(level)
    if len(levels) > 1:
        raise BnoError(f"the levels {' and '.join(sorted(levels))} must be imported separately")


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the index, delimiter and headings of the first line with a formula and a property."""
    for index, line in enumerate(lines[:MAX_TITLE_ROW_COUNT]):
        for delimiter in "\t;|,":
            with _prefix_errors(f"{path}, line {index + 1}"):
                headings = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if "formula" in map(match_field, headings):
                    fields = match_fields(headings, [()] * len(headings))
                    if {*fields} - {None, *IDENTIFIER_FIELDS}:
                        return index, delimiter, headings
    raise BnoError(
        f"{path} has no header. A line must name `formula` and a property, such as "
        "`cohesive_energy`, `density` or `hardness`."
    )


def _read_json_list(path: Path, level: str) -> ImportedData:
    """Read items whose properties are beside the key `structure`, or among a structure's keys."""
    try:
        content = json.loads(_read_utf8_text(path))
    except json.JSONDecodeError as error:
        raise BnoError(f"{path}, line {error.lineno}: invalid JSON: {error.msg}.") from error
    items = content if isinstance(content, list) else [content]
    if not 0 < len(items) <= MAX_ROW_COUNT:
        raise BnoError(f"{path} has {len(items):,} items; the limit is 1 to {MAX_ROW_COUNT:,}.")
    columns = defaultdict(list)
    for item in items:
        if isinstance(item, dict):
            for key, value in item.items():
                columns[key].append(value)
    data = ImportedData([], [])
    levels: set[str] = set()
    fields_by_keys: dict[tuple[str, ...], list[str | None]] = {}
    for item_number, item in enumerate(items, 1):
        with _prefix_errors(f"{path}, item {item_number}"):
            crystal = _parse_optional_structure(item)
            keys = tuple(item)
            if keys not in fields_by_keys:
                fields_by_keys[keys] = match_fields(keys, [columns[key] for key in keys])
            values = {
                field: item[key]
                for key, field in zip(keys, fields_by_keys[keys], strict=True)
                if field
            }
            _record_single_level(levels, values)
            if crystal and not values.keys() - IDENTIFIER_FIELDS:
                data.structures.append(crystal)
                continue
            result = _restore_exported_formula(build_result(values, crystal, level, ()), item)
            data.results.append((f"{path.name}, item {item_number}", result))
    return data


def _parse_optional_structure(item: Any) -> Crystal | None:
    """Return None for `structure: null`, which is exported for a sample imported from a table."""
    if isinstance(item, dict) and item.get("structure", {}) is None:
        return None
    return validate_structure(parse_json_item(item))


def _restore_exported_formula(result: Result, item: Mapping[str, Any]) -> Result:
    """Keep an exported sample's formula, since its structure is the conventional cell."""
    is_exported = item.get("reduced_formula") == result.reduced_formula and "formula" in item
    if is_exported and reduce_formula(str(item["formula"])) == result.reduced_formula:
        return result.model_copy(update={"formula": item["formula"]})
    return result
