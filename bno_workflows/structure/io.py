"""Format detection and reading of structure files."""

import json
import re
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from monty.io import zopen

from bno_workflows.errors import BnoError
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.formats.cif import parse_cif
from bno_workflows.structure.formats.espresso import parse_espresso_input
from bno_workflows.structure.formats.extxyz import parse_extxyz
from bno_workflows.structure.formats.poscar import has_poscar_header, parse_poscar
from bno_workflows.structure.formats.shelx import parse_shelx
from bno_workflows.structure.validation import convert_structure, validate_structure

MAX_FILE_CHARACTERS = 20_000_000


def read_text(path: Path, max_characters: int = MAX_FILE_CHARACTERS) -> str:
    """Read a possibly compressed UTF-8 file. Undecodable bytes become U+FFFD."""
    with zopen(path, mode="rt", encoding="utf-8-sig", errors="replace") as file:
        try:
            text = str(file.read(max_characters + 1))
        except (OSError, EOFError, zlib.error) as error:
            raise BnoError(f"{path} is truncated or corrupt: {error}.") from error
    if len(text) > max_characters:
        raise BnoError(f"{path} is larger than {max_characters // 10**6} MB.")
    return text


def read_structures(path: Path) -> list[Crystal]:
    """Read every structure in a file. Its content determines the format, or else its suffix."""
    text = read_text(path)
    if not text.strip():
        raise BnoError(f"{path} is empty.")
    suffixes = {suffix.lower() for suffix in path.suffixes}
    suffix_formats = (name for name, entry in _FORMATS.items() if entry.suffixes & suffixes)
    format_name = detect_format(text) or next(suffix_formats, "POSCAR")
    try:
        with warnings.catch_warnings(action="ignore"):
            crystals = _FORMATS[format_name].parse(text)
        if not crystals:
            raise ValueError("it contains no structure")
    except Exception as error:  # third-party parsers raise many exception types
        cause = " ".join(str(error).split()).rstrip(".")
        if isinstance(error, LookupError | TypeError | AttributeError | StopIteration):
            cause = f"it is truncated or in none of the formats {', '.join(_FORMATS)} ({cause})"
        raise BnoError(f"{path} cannot be read as {format_name}: {cause}.") from error
    return crystals


def read_valid_structures(path: Path) -> list[Crystal]:
    """Apply `validate_structure` to every structure in a file."""
    crystals = []
    for structure_number, crystal in enumerate(read_structures(path), 1):
        try:
            crystals.append(validate_structure(crystal))
        except BnoError as error:
            raise BnoError(f"{path}, structure {structure_number}: {error}") from error
    return crystals


def detect_format(text: str) -> str | None:
    """Return the name of the structure format whose signature `text` contains."""
    if has_poscar_header(text):
        return "POSCAR"
    for name, entry in _FORMATS.items():
        if entry.signature and re.search(entry.signature, text, re.IGNORECASE | re.MULTILINE):
            return name
    return None


def parse_json_item(item: Any) -> Crystal:
    """Convert a pymatgen dictionary, which may be nested under the key `structure`."""
    from pymatgen.core import Structure  # slow to import

    try:
        structure = Structure.from_dict(item.get("structure", item))
    except Exception as error:  # pymatgen raises many exception types
        raise BnoError(f"the item contains no pymatgen structure ({error!r})") from error
    return convert_structure(structure)


def _parse_json(text: str) -> list[Crystal]:
    content = json.loads(text)
    items = content if isinstance(content, list) else [content]
    return [parse_json_item(item) for item in items]


class _Format(NamedTuple):
    parse: Callable[[str], list[Crystal]]
    suffixes: set[str]
    signature: str | None


_FORMATS = {
    "pymatgen JSON": _Format(_parse_json, {".json"}, r'\A[\s\[]*\{\s*"'),
    # Before SHELX, because a deposited CIF may embed its .res file.
    "CIF": _Format(parse_cif, {".cif"}, r"^[ \t]*_cell[._]length_a\b"),
    "extended XYZ": _Format(parse_extxyz, {".xyz", ".extxyz"}, r"\A\s*\d+[ \t]*\n.*\bLattice *="),
    "SHELX": _Format(parse_shelx, {".res", ".ins"}, r"^SFAC[ \t]"),
    "pw.x input": _Format(parse_espresso_input, {".pwi"}, r"^[ \t]*&system\b"),
    "POSCAR": _Format(parse_poscar, set(), None),
}
