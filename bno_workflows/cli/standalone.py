"""Commands that need no database."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import bno_workflows as bno
from bno_workflows.cli.output import JsonOption, print_results, stderr_console

if TYPE_CHECKING:
    from bno_workflows.config.settings import Settings

SettingsOption = Annotated[
    str, typer.Option("--settings", metavar="PRESET|FILE", help="Calculator, budget, thresholds.")
]
NoPhononsOption = Annotated[bool, typer.Option("--no-phonons", help="Skip the phonons.")]


def search_composition(
    formula: Annotated[str, typer.Argument(help="One cell, as B2C4N2, or a system, as B-N-O.")],
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same result.")] = None,
    pressure_gpa: Annotated[
        float | None, typer.Option("--pressure", help="In GPa; 15 by default.")
    ] = None,
    top: Annotated[int | None, typer.Option(help="The maximum number to list.")] = None,
    hardness: Annotated[
        bool, typer.Option("--hardness", help="A second objective: list the Pareto front.")
    ] = False,
    seed_files: Annotated[
        list[Path] | None, typer.Option("--start-from", metavar="FILE", help="A seed structure.")
    ] = None,
    structure_count: Annotated[
        int | None, typer.Option("--structures", help="The budget of each search.")
    ] = None,
    settings_source: SettingsOption = "default",
    no_phonons: NoPhononsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find the best structures of one composition or of a system, and their properties."""
    is_system = "-" in formula
    options = {
        "pressure_gpa": pressure_gpa,
        "objective": "hardness" if hardness else None,
        "seeds": seed_files or None,
        "variable_structures" if is_system else "structures": structure_count,
    }
    changes: dict[str, Any] = {} if seed is None else {"seed": seed}
    changes["search"] = {key: value for key, value in options.items() if value is not None}
    settings = _load_settings(settings_source, no_phonons).updated(changes, "Options")
    with stderr_console.status("Searching"), redirect_stdout(sys.stderr):  # a calculator may print
        results = bno.search_composition(formula, settings, top=top)
    order = "Nearest the hull" if is_system else "Lowest enthalpy"
    title = f"{order} at {settings.search.pressure_gpa:g} GPa first; properties at 0 GPa"
    print_results(title, results, as_json)


def evaluate_structures(
    files: Annotated[list[Path], typer.Argument(help="Structure files, such as CIF or POSCAR.")],
    settings_source: SettingsOption = "default",
    no_phonons: NoPhononsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Relax structures and calculate their moduli, hardness and phonons."""
    settings = _load_settings(settings_source, no_phonons)
    with stderr_console.status("Calculating"), redirect_stdout(sys.stderr):
        results = bno.evaluate_structures(files, settings)
    print_results("Structures in the order given", results, as_json)


def _load_settings(preset_or_file: str, no_phonons: bool) -> Settings:
    settings = bno.load_settings(preset_or_file)
    return settings.updated({"properties": {"phonons": "none"}}) if no_phonons else settings
