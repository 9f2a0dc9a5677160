"""Commands that show a campaign's results."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import bno_workflows as bno
from bno_workflows.cli.options import DirectoryOption
from bno_workflows.cli.output import (
    JsonOption,
    print_json,
    print_output,
    print_results,
    stderr_console,
)
from bno_workflows.config import defaults
from bno_workflows.errors import BnoError

if TYPE_CHECKING:
    from bno_workflows.schemas.samples import Sample

DEFAULT_ROW_LIMIT = 100
LevelOption = Annotated[str | None, typer.Option(help="One level of theory, such as an import's.")]


def list_results(
    directory: DirectoryOption = None,
    all_samples: Annotated[bool, typer.Option("--all", help="List every sample.")] = False,
    where: Annotated[
        list[str] | None, typer.Option(help="Such as 'hardness_gpa>45'; give several to narrow.")
    ] = None,
    level: LevelOption = None,
    sort: Annotated[str | None, typer.Option(help="A field; -field is descending.")] = None,
    top: Annotated[int | None, typer.Option(help="How many; a table has 100.")] = None,
    output_path: Annotated[
        Path | None, typer.Option("--out", help="A file, or a directory for CIF and POSCAR.")
    ] = None,
    file_format: Annotated[
        str | None, typer.Option("--format", help="cif, poscar, extxyz, csv, json or latex.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the finalists. With a condition, an order or a format: each composition's best."""
    from bno_workflows.api.results import read_selection

    conditions = list(where or [])
    if level:
        conditions.append(f"level=={level}")
    file_format = "json" if as_json else file_format
    is_export = bool(output_path or file_format)
    is_overview = not (all_samples or conditions or sort or is_export)
    samples, total_count = read_selection(
        directory,
        conditions,
        all_samples=all_samples,
        notable_only=is_overview,
        sort=sort,
        limit=top or (None if is_export else DEFAULT_ROW_LIMIT),
    )
    if is_export:
        _export_samples(samples, output_path, file_format)
    elif is_overview:
        print_discoveries(samples)
    else:
        print_results("All samples" if all_samples else "Best samples", samples, False)
    if total_count > len(samples) and not top:
        print_output(f"These are the first {len(samples)} of {total_count}. See more with --top.")


def _export_samples(
    samples: Sequence[Sample], output_path: Path | None, file_format: str | None
) -> None:
    from bno_workflows.report.exports import export_results, serialize_results

    if output_path:
        paths = export_results(samples, output_path, file_format)
        stderr_console.print(f"Wrote {len(paths)} file(s): {output_path}")
    elif file_format and file_format.lower() in ("json", "csv", "latex", "extxyz"):
        print(serialize_results(samples, file_format.lower()).rstrip("\r\n"))
    else:
        raise BnoError(
            f"Without --out, the format must be json, csv, latex or extxyz, not {file_format}."
        )


def predict_properties(
    formulas: Annotated[list[str], typer.Argument(metavar="FORMULA...")],
    directory: DirectoryOption = None,
    level: LevelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict properties with models fitted to the campaign's samples."""
    from bno_workflows.cli.tables import build_predictions_table

    predictions = bno.predict(formulas, directory, level=level)
    if as_json:
        print_json(predictions)
    else:
        print_output(build_predictions_table(predictions))


def write_report(
    directory: DirectoryOption = None,
    level: LevelOption = None,
    top: Annotated[
        int, typer.Option(help="How many finalists get a figure.")
    ] = defaults.REPORT_FIGURE_COUNT,
) -> None:
    """Write one HTML page of the campaign, each figure as PNG and PDF, and the table."""
    with stderr_console.status("Drawing"):
        page = bno.write_report(directory, level=level, top=top)
    print_output(f"Wrote {page}")


def serve_gui(
    directory: DirectoryOption = None,
    host: Annotated[str, typer.Option(help="Any but loopback needs a login.")] = defaults.GUI_HOST,
    port: Annotated[int, typer.Option(help="0 takes a free one.")] = defaults.GUI_PORT,
) -> None:
    """Serve the FireWorks web GUI with this campaign's pages. BNO_GUI_PASSWORD sets a password."""
    from bno_workflows.gui.server import USERNAME

    def print_address(address: str, password: str | None) -> None:
        print(f"Open {address}", flush=True)
        if password:
            print(f"Log in as {USERNAME}, with the password {password}", flush=True)

    password = os.environ.get("BNO_GUI_PASSWORD")
    bno.serve_gui(directory, host=host, port=port, password=password, on_start=print_address)


def print_discoveries(samples: Sequence[Sample]) -> None:
    from bno_workflows.cli.tables import build_verification_table

    print_results("Discoveries", [sample for sample in samples if sample.discovery], False)
    sections = {
        "Past both thresholds, but not to be trusted": [
            s for s in samples if s.finalist and not (s.discovery or s.known_phase)
        ],
        "Known phases, a check on the method": [
            _omit_novelty_reason(sample) for sample in samples if sample.known_phase
        ],
    }
    for title, section_samples in sections.items():
        if section_samples:
            print_output("")
            print_results(title, section_samples, False)
    if any(sample.verification for sample in samples):
        print_output("", build_verification_table(samples))


def _omit_novelty_reason(sample: Sample) -> Sample:
    """The section title states that reason. The others may qualify the row's values."""
    reasons = [reason for reason in sample.reasons if not reason.startswith("known phase")]
    return sample.model_copy(update={"reasons": reasons})
