"""Commands that label structures, and train and validate a potential."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import bno_workflows as bno
from bno_workflows.cli.campaign import print_launch_command
from bno_workflows.cli.options import SubmitOption, WorkersOption
from bno_workflows.cli.output import JsonOption, print_json, print_output, stderr_console
from bno_workflows.cli.progress import ProgressDisplay
from bno_workflows.config import defaults
from bno_workflows.config.paths import DEFAULT_LABEL_DIRECTORY
from bno_workflows.errors import BnoError

if TYPE_CHECKING:
    from bno_workflows.schemas.training import FrameErrors

app = typer.Typer(help="Label structures, and train and test a potential.", no_args_is_help=True)


@app.command("label")
def label_structures(
    formulas: Annotated[
        list[str] | None, typer.Argument(metavar="[FORMULA]...", help="Else random allowed cells.")
    ] = None,
    settings_source: Annotated[
        str,
        typer.Option(
            "--settings", metavar="PRESET|FILE", help="Elements, searches and verify.calculator."
        ),
    ] = "quick",
    potential: Annotated[Path | None, typer.Option(help="Search with this potential.")] = None,
    composition_count: Annotated[
        int, typer.Option("--compositions", help="How many random cells.")
    ] = defaults.LABEL_COMPOSITION_COUNT,
    labels_per_composition: Annotated[
        int, typer.Option("--each", help="The maximum number of labels from each search.")
    ] = defaults.LABELS_PER_COMPOSITION,
    seed: Annotated[int | None, typer.Option(help="Determines the cells and searches.")] = None,
    directory: Annotated[
        Path, typer.Option("--dir", help="A new directory for each iteration.")
    ] = DEFAULT_LABEL_DIRECTORY,
    workers: WorkersOption = None,
    submit_only: SubmitOption = False,
) -> None:
    """Search with a potential, and label the best and most extrapolative structures with DFT."""
    changes: dict[str, Any] = {} if seed is None else {"seed": seed}
    if potential:
        changes["search"] = {"calculator": {"potential": potential.resolve()}}
    settings = bno.load_settings(settings_source).updated(changes, "Options")
    with ProgressDisplay() as progress:
        path = bno.label_structures(
            formulas or (),
            settings,
            directory,
            compositions=composition_count,
            each=labels_per_composition,
            workers=workers,
            submit_only=submit_only,
            on_progress=progress.update_jobs,
        )
    if progress.has_updates:
        print_output(f"Wrote {path}")
    else:
        print_launch_command(directory)


@app.command("train")
def train_potential(
    labels: Annotated[
        list[str],
        typer.Argument(
            metavar="LEVEL=FILE...",
            help="Labeled structures, each under the name of its level of theory. "
            "The potential predicts the first level, and learns from all.",
        ),
    ],
    output_path: Annotated[Path, typer.Option("--out", help="The new potential file.")],
    held_out: Annotated[
        Path | None, typer.Option(help="Labels of the first level, to calibrate errors on.")
    ] = None,
    step_count: Annotated[int, typer.Option("--steps")] = defaults.TRAINING_STEP_COUNT,
    learning_rate: float = defaults.LEARNING_RATE,
    target_level_fraction: Annotated[
        float, typer.Option("--share", help="The probability of drawing the first level.")
    ] = defaults.TARGET_LEVEL_FRACTION,
    start_from: Annotated[
        str | None, typer.Option(metavar="FILE|bundled", help="Initialize from this potential.")
    ] = None,
    seed: int = 0,
) -> None:
    """Fit a potential to energies, forces and stresses."""
    files: dict[str, list[Path]] = {}
    for argument in labels:
        level, _, path = argument.partition("=")
        if not level or not path:
            raise BnoError(f"Write {argument!r} as LEVEL=FILE, for instance pbe=labels.extxyz.")
        files.setdefault(level, []).append(Path(path))

    def print_progress(step: int, errors: Any) -> None:
        stderr_console.print(
            f"step {step}: energy {1000 * errors[0]:.1f} meV/atom, force {errors[1]:.3f} eV/Å, "
            f"virial {1000 * errors[2]:.0f} meV/atom"
        )

    errors = bno.train_potential(
        files,
        output_path,
        held_out=held_out,
        steps=step_count,
        learning_rate=learning_rate,
        share=target_level_fraction,
        start_from=start_from,
        seed=seed,
        on_progress=print_progress,
    )
    if errors:
        _print_errors("Mean absolute errors on held-out compositions", errors)
    if not errors or errors[0].estimate_ev is None:
        stderr_console.print(
            "Too few labels were held out, so results will have no error estimate."
        )
    print_output(f"Wrote {output_path}")


@app.command("validate")
def validate_potential(
    labels: Annotated[list[Path], typer.Argument(help="Held-out labels of one level.")],
    potential: Annotated[Path | None, typer.Option(help="The bundled one by default.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare a potential, and its error estimates, with labels."""
    errors = bno.validate_potential(labels, potential)
    if as_json:
        print_json(errors)
    else:
        _print_errors("Mean absolute errors", errors)


def _print_errors(title: str, errors: Sequence[FrameErrors]) -> None:
    from bno_workflows.cli.tables import build_errors_table

    print_output(title, build_errors_table(errors))
