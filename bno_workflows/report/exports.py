"""Export of results to standard file formats."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bno_workflows.errors import BnoError
from bno_workflows.report.cif import format_cif
from bno_workflows.report.columns import (
    COLUMNS,
    FORMULA_PATTERN,
    GAP_COLUMNS,
    build_rows,
    get_display_name,
)
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.samples import Sample
from bno_workflows.store.filters import SCALAR_FIELDS
from bno_workflows.structure.crystal import Crystal
from bno_workflows.utils.files import write_atomically

SUFFIXES = {
    "cif": ".cif",
    "poscar": ".vasp",
    "extxyz": ".extxyz",
    "csv": ".csv",
    "json": ".json",
    "latex": ".tex",
}
TABLE_FIELDS = [*SCALAR_FIELDS, "reasons", *(column.field for column in GAP_COLUMNS)]
_FORMATS_BY_SUFFIX = {suffix: name for name, suffix in SUFFIXES.items()} | {".xyz": "extxyz"}
_SINGLE_STRUCTURE_FORMATS = ("cif", "poscar")
_LATEX_SYMBOLS = {
    "ρ": r"$\rho$",
    "ν": r"$\nu$",
    "±": r"$\pm$",
    "√m": r"$\sqrt{\mathrm{m}}$",
    "/Å³": r"\AA$^{-3}$",
}
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)


def export_results(
    results: Sequence[Result], out: str | Path, form: str | None = None
) -> list[Path]:
    """Write results to files.

    Parameters
    ----------
    results
        Results or samples.
    out
        The output file. For CIF and POSCAR, a directory that gets one file per structure, or the
        file of a single structure.
    form
        cif, poscar, extxyz, csv, json or latex. By default it follows from the suffix of `out`.

    Returns
    -------
    list of Path
        The files that were written.
    """
    output_path = Path(out)
    file_format = form.lower() if form else _FORMATS_BY_SUFFIX.get(output_path.suffix.lower(), "")
    if file_format not in SUFFIXES:
        raise BnoError(f"Name the format of {output_path}: {', '.join(SUFFIXES)}.")
    if file_format in _SINGLE_STRUCTURE_FORMATS:
        contents = _serialize_structures(results, output_path, file_format)
    else:
        contents = {output_path: serialize_results(results, file_format)}
    for path, text in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text.encode())
    return list(contents)


def _serialize_structures(
    results: Sequence[Result], output_path: Path, file_format: str
) -> dict[Path, str]:
    results, suffix = [result for result in results if result.structure], SUFFIXES[file_format]
    if output_path.suffix.lower() == suffix and not output_path.is_dir():
        if len(results) != 1:
            raise BnoError(
                f"{output_path} can contain one structure, not {len(results)}. Name a directory."
            )
        return {output_path: serialize_results(results, file_format)}
    contents, name_counts = {}, Counter[str]()
    for result in results:
        name = get_display_name(result)
        name_counts[name.lower()] += 1  # some file systems ignore case
        count = name_counts[name.lower()]
        stem = name if count == 1 else f"{name}~{count}"
        contents[output_path / (stem + suffix)] = serialize_results([result], file_format)
    return contents


def serialize_results(results: Sequence[Result], file_format: str) -> str:
    match file_format:
        case "json":
            return json.dumps([result.model_dump() for result in results], allow_nan=False)
        case "csv":
            rows = [row for result in results for row in build_rows(result)]
            values = [[row.get(field) for field in TABLE_FIELDS] for row in rows]
            return format_csv([TABLE_FIELDS, *values])
        case "latex":
            return _format_latex(results)
        case "cif":
            return "".join(
                format_cif(result.structure, get_display_name(result))
                for result in results
                if result.structure
            )
    text = io.StringIO()
    for result in results:
        if result.structure:
            atoms = Crystal.from_dict(result.structure).sort_by_element()[0].to_ase()
            fields = SCALAR_FIELDS.keys() - {"formula"}
            atoms.info = result.model_dump(include=fields, exclude_none=True)
            atoms.write(text, format="vasp" if file_format == "poscar" else file_format)
    return text.getvalue()


def format_csv(rows: Sequence[Sequence[Any]]) -> str:
    def escape_value(value: Any) -> Any:
        value = "; ".join(value) if isinstance(value, list) else value
        is_spreadsheet_formula = isinstance(value, str) and re.match(r"\s*[=+\-@]", value)
        return f"'{value}" if is_spreadsheet_formula else value

    text = io.StringIO()
    csv.writer(text).writerows(map(escape_value, row) for row in rows)
    return text.getvalue()


def _format_latex(results: Sequence[Result]) -> str:
    """Format a table for the booktabs package."""

    def format_heading(text: str) -> str:
        for symbol, command in _LATEX_SYMBOLS.items():
            text = text.replace(symbol, command)
        return re.sub(r"_(\w+)", r"$_\\mathrm{\1}$", text)

    is_verified = any(isinstance(result, Sample) and result.verification for result in results)
    columns = (*COLUMNS, *GAP_COLUMNS) if is_verified else COLUMNS
    lines = [
        ["crystal", "space group", "level", *(format_heading(c.symbol) for c in columns)],
        ["", "", "", *(format_heading(column.unit) for column in columns)],
    ]
    for row in (row for result in results for row in build_rows(result)):
        name = FORMULA_PATTERN.sub(
            lambda formula: re.sub(r"(\d+)", r"$_{\1}$", formula[0]),
            row["name"].translate(_LATEX_ESCAPES),
        )
        space_group = re.sub(r"-(\d)", r"\\bar{\1}", row.get("space_group") or "")
        lines.append(
            [
                name if row["discovery"] else f"{name}$^*$",
                f"${space_group}$" if space_group else "",
                row["level"].translate(_LATEX_ESCAPES),
                *(column.format_value(row).replace("-", "$-$") for column in columns),
            ]
        )
    headings, units, *body = (" & ".join(line) + r" \\" for line in lines)
    preamble = [
        "% Energies are per atom. A star marks what is no discovery.",
        r"\begin{tabular}{lll" + "r" * len(columns) + "}",
        r"\toprule",
    ]
    ending = [r"\bottomrule", "\\end{tabular}\n"]
    return "\n".join([*preamble, headings, units, r"\midrule", *body, *ending])
