"""Commands that run a campaign, and show its status."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import bno_workflows as bno
from bno_workflows.cli.options import DirectoryOption, SettingsArgument, SubmitOption, WorkersOption
from bno_workflows.cli.output import JsonOption, print_json, print_output, print_results
from bno_workflows.cli.progress import ProgressDisplay
from bno_workflows.cli.results import print_discoveries
from bno_workflows.config.paths import resolve_campaign_directory
from bno_workflows.errors import BnoError

if TYPE_CHECKING:
    from bno_workflows.schemas.samples import Sample
    from bno_workflows.schemas.status import CampaignStatus

database_app = typer.Typer(
    help="Keep a campaign's database running for `lpad` and `rlaunch`.", no_args_is_help=True
)


def run_campaign(
    settings_source: SettingsArgument = None,
    directory: DirectoryOption = None,
    workers: WorkersOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Use the settings that the campaign has stored.")
    ] = False,
) -> None:
    """Run a campaign on this machine. The same command resumes it."""
    from bno_workflows.api.locations import resolve_settings

    if resume and settings_source:
        raise BnoError("Give settings or --resume, not both.")
    settings = None
    if not resume:
        settings, directory = resolve_settings(settings_source, directory)
    with ProgressDisplay() as progress:
        samples = bno.run_campaign(
            settings, directory, workers=workers, on_progress=progress.update_campaign
        )
    print_outcome(progress, samples, directory)


def extend_campaign(
    formulas: Annotated[
        list[str] | None, typer.Argument(metavar="[FORMULA]...", help="Else the models select.")
    ] = None,
    directory: DirectoryOption = None,
    workers: WorkersOption = None,
    submit_only: SubmitOption = False,
) -> None:
    """Add one round to a finished campaign. The same command resumes it."""
    with ProgressDisplay() as progress:
        samples = bno.extend_campaign(
            formulas or (),
            directory,
            workers=workers,
            submit_only=submit_only,
            on_progress=progress.update_campaign,
        )
    if samples.is_submitted:
        print_launch_command(directory)
    else:
        print_outcome(progress, samples, directory)


def submit_campaign(
    settings_source: SettingsArgument = None,
    directory: DirectoryOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the work, and estimate its cost.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Add a campaign's first round to its LaunchPad, for `qlaunch` or `rlaunch` to run."""
    from bno_workflows.api.locations import resolve_settings
    from bno_workflows.cli.tables import build_work_table

    settings, directory = resolve_settings(settings_source, directory)
    if as_json and not dry_run:
        raise BnoError("--json needs --dry-run.")
    if not dry_run:
        bno.submit_campaign(settings, directory)
        print_launch_command(directory)
    elif as_json:
        print_json(bno.estimate_work(settings))
    else:
        budget = f"{settings.max_core_hours:g} core-hours" if settings.max_core_hours else "not set"
        print_output(
            f"Round 1 of {settings.name}: {' '.join(settings.space.get_initial_formulas())}",
            build_work_table(bno.estimate_work(settings)),
            f"Nothing was submitted. max_core_hours is {budget}.",
        )


def verify_results(
    formulas: Annotated[
        list[str] | None, typer.Argument(metavar="[FORMULA]...", help="Else the best finalists.")
    ] = None,
    directory: DirectoryOption = None,
    full: Annotated[
        bool, typer.Option("--full", help="Relax; then gaps, DOS, band top and elastic tensor.")
    ] = False,
    phonons: Annotated[
        bool, typer.Option("--phonons", help="The full verification, and phonons.")
    ] = False,
    top: Annotated[int | None, typer.Option("--top", help="How many finalists; 20.")] = None,
    settings_file: Annotated[
        Path | None,
        typer.Option("--settings", metavar="FILE", help="Use this file's verify.calculator."),
    ] = None,
    workers: WorkersOption = None,
    submit_only: SubmitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Verify results with DFT, during or after a campaign. The same command resumes."""
    from bno_workflows.cli.tables import build_verification_table

    calculator = bno.load_settings(settings_file).verify.calculator if settings_file else None
    if settings_file and not calculator:
        raise BnoError(f"{settings_file} does not set verify.calculator.")
    with ProgressDisplay() as progress:
        samples = bno.verify_results(
            formulas or (),
            directory,
            full=full,
            phonons=phonons,
            top=top,
            calculator=calculator,
            workers=workers,
            submit_only=submit_only,
            on_progress=progress.update_jobs,
        )
    if as_json:
        print_results("", samples, True)
    elif samples.is_submitted:
        print_launch_command(directory)
    else:
        print_output(build_verification_table(samples))


def print_status(directory: DirectoryOption = None, as_json: JsonOption = False) -> None:
    """Show the campaign's state, each round's progress and the models' scores."""
    status = bno.read_status(directory)
    if as_json:
        print(status.model_dump_json())
    else:
        _print_campaign_status(status)


@database_app.command("start")
def start_database(directory: DirectoryOption = None) -> None:
    """Start the database, and keep it running."""
    bno.start_database(directory)
    path = resolve_campaign_directory(directory)
    print_output(f"The database is running. Use `lpad` and `rlaunch` in {path}")


@database_app.command("stop")
def stop_database(directory: DirectoryOption = None) -> None:
    """Stop the database."""
    is_stopped = bno.stop_database(directory)
    print_output(f"The database {'is stopped' if is_stopped else 'stops when `bno run` ends'}.")


def print_outcome(
    progress: ProgressDisplay, samples: Sequence[Sample], directory: Path | None
) -> None:
    assert progress.last_status
    _print_campaign_status(progress.last_status)
    print_output("")
    print_discoveries([sample for sample in samples if not sample.source])
    results_directory = resolve_campaign_directory(directory) / "results"
    print_output(f"CIF files and the report are in {results_directory}")


def print_launch_command(directory: Path | None) -> None:
    from bno_workflows.campaign.directory import CampaignDirectory

    path = resolve_campaign_directory(directory)
    prefix = "" if path == Path() else f"cd {shlex.quote(str(path))} && "
    command = "bno watch --queue" if CampaignDirectory(path).has_queue else "rlaunch rapidfire"
    print_output(f"Submitted. To run it: {prefix}{command}")


def _print_campaign_status(status: CampaignStatus) -> None:
    from bno_workflows.cli.tables import build_rounds_table, build_scores_table

    title = f"Campaign {status.name} at level {status.level} {status.description}."
    print_output(title, build_rounds_table(status))
    if failed := [formula for round_status in status.rounds for formula in round_status.failed]:
        print_output(f"Abandoned after repeated failures: {', '.join(failed)}")
    print_output(*status.failures)
    if status.jobs.total:
        print_output(f"Outside the rounds: {status.jobs.done}/{status.jobs.total} steps done.")
    print_output(f"Core-hours used: {status.core_hours:,.2f}")
    if status.capped:
        print_output("max_core_hours is reached. To continue, raise it, then run or submit again.")
    elif status.state in ("halted", "idle"):
        print_output(f"To continue: {status.resume_command}")
    if scores_table := build_scores_table(status):
        print_output("", scores_table)
