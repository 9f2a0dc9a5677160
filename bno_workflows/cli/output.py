"""Printing: results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

if TYPE_CHECKING:
    from bno_workflows.schemas.base import Record
    from bno_workflows.schemas.results import Result

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]

stderr_console = Console(stderr=True, highlight=False, markup=False, emoji=False)


def print_output(*renderables: Any) -> None:
    width = None if sys.stdout.isatty() else 160
    console = Console(highlight=False, markup=False, emoji=False, width=width)
    for renderable in renderables:
        console.print(renderable, soft_wrap=isinstance(renderable, str))


def print_json(records: Sequence[Record]) -> None:
    print(json.dumps([record.model_dump() for record in records], allow_nan=False))


def print_results(title: str, results: Sequence[Result], as_json: bool) -> None:
    from bno_workflows.cli.tables import build_results_table

    if as_json:
        print_json(results)
    elif not results:
        print_output(f"{title}: none.")
    else:
        for level in dict.fromkeys(result.level for result in results):
            level_results = [result for result in results if result.level == level]
            print_output(build_results_table(title, level_results))
