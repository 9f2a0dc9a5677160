"""Commands that set a campaign up, and supervise it on a queue."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

import bno_workflows as bno
from bno_workflows.cli.campaign import print_outcome
from bno_workflows.cli.options import DirectoryOption, SettingsArgument
from bno_workflows.cli.output import JsonOption, print_json, print_output
from bno_workflows.cli.progress import ProgressDisplay
from bno_workflows.config import defaults
from bno_workflows.config.paths import resolve_campaign_directory


def init_campaign(
    preset: Annotated[str, typer.Argument(help="Such as default, vasp or uspex-vasp.")] = "default",
    directory: DirectoryOption = None,
    queue: Annotated[
        Literal["laptop", "slurm", "pbs"], typer.Option(case_sensitive=False)
    ] = "laptop",
    name: Annotated[str | None, typer.Option(help="The directory's name by default.")] = None,
    mongo_uri: Annotated[
        str | None, typer.Option(envvar="BNO_MONGO_URI", help="URI of an external MongoDB server.")
    ] = None,
    tls_ca_file: Annotated[Path | None, typer.Option(help="Its CA certificate.")] = None,
    partition: Annotated[str | None, typer.Option(help="The queue's name.")] = None,
    account: Annotated[str | None, typer.Option(help="The account to charge jobs to.")] = None,
    cores: Annotated[int | None, typer.Option(help="Of a DFT job; 32.")] = None,
    walltime: Annotated[str | None, typer.Option(help="Of a DFT job; 24:00:00.")] = None,
    vasp_cmd: Annotated[str | None, typer.Option(help="Such as 'srun vasp_std'.")] = None,
    uspex_cmd: Annotated[str | None, typer.Option(help="Such as USPEX.")] = None,
    potcar_dir: Annotated[Path | None, typer.Option(help="In pymatgen's layout.")] = None,
) -> None:
    """Create a campaign directory with its settings and FireWorks files."""
    directory = resolve_campaign_directory(directory, has_settings=True)
    potcar_path = str(potcar_dir.absolute()) if potcar_dir else None
    bno.init_campaign(
        preset,
        directory,
        queue=queue,
        name=name,
        mongo_uri=mongo_uri,
        tls_ca_file=tls_ca_file,
        partition=partition,
        account=account,
        cores=cores,
        walltime=walltime,
        env={"vasp_cmd": vasp_cmd, "uspex_cmd": uspex_cmd, "potcar_dir": potcar_path},
    )
    print_output(f"Review the YAML files, then: cd {shlex.quote(str(directory))} && bno check")


def check_setup(
    settings_source: SettingsArgument = None,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the database, the queue and the programs, without submitting anything."""
    from bno_workflows.api.locations import resolve_settings

    checks = bno.check_setup(*resolve_settings(settings_source, directory))
    if as_json:
        print_json(checks)
    else:
        print_output(*(f"{'ok  ' if c.ok else 'FAIL'}  {c.subject}: {c.message}" for c in checks))
    if not all(check.ok for check in checks):
        raise typer.Exit(1)


def watch_campaign(
    directory: DirectoryOption = None,
    queue: Annotated[bool, typer.Option("--queue", help="Submit the queue jobs too.")] = False,
    max_job_count: Annotated[
        int, typer.Option("--max-jobs", "-m", help="In the queue at a time.")
    ] = defaults.MAX_QUEUE_JOB_COUNT,
) -> None:
    """Recover a submitted campaign's lost and failed Fireworks until it ends."""
    with ProgressDisplay() as progress:
        samples = bno.watch_campaign(
            directory, queue=queue, most_jobs=max_job_count, on_progress=progress.update_campaign
        )
    print_outcome(progress, samples, directory)
