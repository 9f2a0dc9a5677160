"""Commands that export a campaign, and import data into one."""

from pathlib import Path
from typing import Annotated, Any

import typer

import bno_workflows as bno
from bno_workflows.cli.campaign import print_launch_command
from bno_workflows.cli.options import DirectoryOption, SubmitOption, WorkersOption
from bno_workflows.cli.output import JsonOption, print_json, print_output, print_results
from bno_workflows.cli.progress import ProgressDisplay
from bno_workflows.config.paths import resolve_campaign_directory
from bno_workflows.errors import BnoError

MAX_ROW_COUNT = 50


def export_campaign(
    file: Annotated[Path, typer.Argument(help="A new file, such as backup.json.gz.")],
    directory: DirectoryOption = None,
) -> None:
    """Write a complete campaign to one file, as a backup or to move it."""
    print_output(f"Wrote {bno.export_campaign(file, directory)} documents to {file}")


def import_sources(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...|uspex DIRECTORY",
            help="Structures, CSV, JSON or VASP directories; or one file of `bno export`.",
        ),
    ],
    directory: DirectoryOption = None,
    level: Annotated[str | None, typer.Option(help="Your name for their level of theory.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="USPEX: only list the structures; needs no database.")
    ] = False,
    top: Annotated[
        int | None, typer.Option(help="USPEX: how many; 5, or 50 if the composition varied.")
    ] = None,
    settings_source: Annotated[
        str | None,
        typer.Option("--settings", metavar="PRESET|FILE", help="For a new campaign."),
    ] = None,
    workers: WorkersOption = None,
    submit_only: SubmitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Add your own data or a USPEX search to a campaign, or restore an exported one."""
    from bno_workflows.api.archive import is_archive

    is_uspex = str(sources[0]).lower() == "uspex"
    if is_uspex and (len(sources) != 2 or level):
        raise BnoError("Name one search directory, and no --level: bno import uspex DIRECTORY")
    if not is_uspex and (dry_run or top):
        raise BnoError("--dry-run and --top need `bno import uspex DIRECTORY`.")
    if dry_run:
        _print_uspex_structures(sources[1], top, as_json)
        return
    if any(map(is_archive, sources)):
        if any((sources[1:], level, settings_source, workers, submit_only, as_json)):
            raise BnoError("Give a file of `bno export` alone, and with no option but --dir.")
        directory = resolve_campaign_directory(directory, has_settings=True)
        name = bno.import_campaign(sources[0], directory)
        print_output(f"Imported the campaign {name} into {directory}")
        return
    settings = bno.load_settings(settings_source) if settings_source else None
    options: dict[str, Any] = {"workers": workers, "submit_only": submit_only}
    with ProgressDisplay() as progress:
        options["on_progress"] = progress.update_jobs
        if is_uspex:
            samples = bno.import_uspex(sources[1], directory, settings, top=top, **options)
        else:
            samples = bno.import_data(sources, directory, settings, level=level, **options)
    print_results("Imported", samples if as_json else samples[:MAX_ROW_COUNT], as_json)
    if not as_json:
        usable_count = sum(sample.can_train for sample in samples)
        print_output(
            f"Samples stored: {len(samples)}. The models can learn from {usable_count} of them."
        )
        if samples.is_submitted:
            print_launch_command(directory)


def _print_uspex_structures(uspex_directory: Path, top: int | None, as_json: bool) -> None:
    from bno_workflows.cli.tables import build_uspex_table

    structures = bno.read_uspex(uspex_directory, top)
    if as_json:
        print_json(structures)
    else:
        print_output(build_uspex_table(structures))
