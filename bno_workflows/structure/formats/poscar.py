"""Parser for POSCAR, CONTCAR, XDATCAR and concatenated POSCAR files."""

import re
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from ase.data import atomic_numbers

from bno_workflows.composition.formula import get_atomic_number
from bno_workflows.structure.crystal import Crystal

MAX_HEADER_CHARACTERS = 10_000
_NUMBER_PATTERN = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|nan)", re.IGNORECASE)
# Matches row codes: scale, lattice, optional symbols, counts, optional "Selective", mode.
_HEADER_PATTERN = re.compile(r"[nNvV][vV]{3}(t?)[NV]t?t(?=[vV])")


class _Row(NamedTuple):
    line_number: int
    tokens: list[str]  # without the comment
    values: list[float]  # of the leading numeric tokens
    comment: str

    @property
    def code(self) -> str:
        """t for text, n for one or two numbers, v for a vector; uppercase if they can be counts."""
        if not self.values:
            return "t"
        code = "v" if len(self.values) >= 3 else "n"
        return code.upper() if "".join(self.tokens[: len(self.values)]).isdigit() else code


def has_poscar_header(text: str) -> bool:
    rows = _split_rows(text[:MAX_HEADER_CHARACTERS])
    header = _HEADER_PATTERN.search("".join(row.code for row in rows))
    return bool(header and re.match(r"(?i)dir|cart|[dck]$", rows[header.end() - 1].tokens[0]))


def parse_poscar(text: str) -> list[Crystal]:
    rows = _split_rows(text)
    codes = "".join(row.code for row in rows)
    header = _HEADER_PATTERN.search(codes)
    if not header or "vvv" in codes[: header.start()].lower():
        raise LookupError("expected a scale, three lattice vectors, atom counts and coordinates")
    crystals = []
    while header:
        start, index = header.span()
        cell_a, scales = _parse_lattice(rows[start : start + 4])
        counts = [int(value) for value in rows[header.end(1)].values]
        atom_count = sum(counts)
        site_rows = _get_site_rows(rows, index, atom_count)
        if header[1]:
            symbols = _parse_symbol_row(rows[start + 4], len(counts))
        else:
            symbols = _infer_symbols(rows[start - 1].tokens if start else [], site_rows, counts)
        elements = np.repeat([get_atomic_number(symbol) for symbol in symbols], counts)
        while True:
            coordinates = np.array([row.values[:3] for row in site_rows])
            positions_a = (
                coordinates * scales if _is_cartesian(rows[index - 1]) else coordinates @ cell_a
            )
            crystals.append(Crystal(elements, cell_a, positions_a))
            index += atom_count
            if index == len(rows) or "configuration" not in "".join(rows[index].tokens[:2]).lower():
                break
            index += 1  # the next frame of an XDATCAR with a fixed cell
            site_rows = _get_site_rows(rows, index, atom_count)
        header = _HEADER_PATTERN.search(codes, index)
        trailing_rows = rows[index : header.start() if header else None]
        _validate_trailing_rows(trailing_rows, site_rows)
    return crystals


def _split_rows(text: str) -> list[_Row]:
    rows = []
    for line_number, line in enumerate(text.splitlines(), 1):
        content, _, comment = line.replace("#", "!").partition("!")
        if tokens := content.split():
            numbers = takewhile(_NUMBER_PATTERN.fullmatch, tokens)
            values = [float(number.lower().replace("d", "e")) for number in numbers]
            rows.append(_Row(line_number, tokens, values, comment))
    return rows


def _parse_lattice(rows: list[_Row]) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell and the scale factors of the Cartesian axes."""
    scales = np.array(rows[0].values)
    vectors = np.array([row.values[:3] for row in rows[1:]])
    if len(scales) == 1 and scales[0] < 0:  # a negative scale is the cell volume
        scales = np.cbrt(-scales / abs(np.linalg.det(vectors)))
    if len(scales) not in (1, 3) or scales.min() <= 0:
        raise ValueError(f"line {rows[0].line_number} must have one or three scale factors")
    return vectors * scales, scales


def _get_site_rows(rows: list[_Row], start: int, atom_count: int) -> list[_Row]:
    site_rows = list(takewhile(lambda row: row.code in "vV", rows[start : start + atom_count]))
    if not 0 < len(site_rows) == atom_count:
        raise ValueError(
            f"the coordinates after line {rows[start - 1].line_number} are truncated: expected "
            f"{atom_count} atoms, found {len(site_rows)}"
        )
    return site_rows


def _parse_symbol_row(row: _Row, species_count: int) -> list[str]:
    # VASP 6 writes POTCAR names and hashes, such as B_h/1a2b3c.
    symbols = [re.split(r"[_/]", token)[0].capitalize() for token in row.tokens]
    if len(list(takewhile(atomic_numbers.get, symbols))) != species_count:
        raise ValueError(
            f"line {row.line_number} must have {species_count} element symbols, one for each "
            f"atom count, not {' '.join(row.tokens)!r}"
        )
    return symbols[:species_count]


def _infer_symbols(title: list[str], site_rows: list[_Row], counts: list[int]) -> list[str]:
    """Take the elements of a VASP 4 file from its site labels, or from a title that lists them."""
    labels = []
    for row in site_rows:
        tokens = [token for token in row.tokens[3:] + row.comment.split() if token not in "TF"]
        labels.append(tokens[0].rstrip("0123456789") if tokens else "")
    symbols = [labels[index] for index in np.cumsum(counts) - 1]
    if all(map(atomic_numbers.get, symbols)) and labels == np.repeat(symbols, counts).tolist():
        return symbols
    terms = re.findall(r"([A-Z][a-z]?)(\d*)", "".join(title))
    symbols = [symbol for symbol, _ in terms]
    if len(terms) == len(counts) and "".join(map("".join, terms)) == "".join(title):
        ratios = np.divide(counts, [int(subscript or 1) for _, subscript in terms])
        if symbols == title or np.ptp(ratios) == 0:
            return symbols
    raise ValueError("a line of element symbols is required above the atom counts")


def _is_cartesian(mode_row: _Row) -> bool:
    initial = mode_row.tokens[0][0].lower()
    if initial not in "ckdf":
        raise ValueError(f"line {mode_row.line_number} must be Direct or Cartesian")
    return initial in "ck"


def _validate_trailing_rows(rows: list[_Row], site_rows: list[_Row]) -> None:
    """Accept a CONTCAR's velocities, but neither surplus atoms nor an incomplete structure."""
    codes = "".join(row.code for row in rows).lower()
    vector_count = len(codes) - len(codes.lstrip("v"))
    if vector_count and (
        vector_count < len(site_rows) or rows[0].line_number == site_rows[-1].line_number + 1
    ):
        raise ValueError(
            f"line {rows[0].line_number} has more coordinates than the {len(site_rows)} atoms "
            "of the counts"
        )
    for match in re.finditer(r"t[nv]", codes):
        row = rows[match.start()]
        if not re.fullmatch(r"(?i)cartesian|direct|lattice velocities.*", " ".join(row.tokens)):
            raise ValueError(f"the structure at line {row.line_number} is truncated or malformed")
