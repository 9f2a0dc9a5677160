"""The command tree."""

from collections.abc import Callable
from typing import Annotated

import typer

from bno_workflows import __version__
from bno_workflows.cli import campaign, cluster, import_export, potential, results, standalone

COMMANDS: dict[str, Callable[..., None]] = {
    "run": campaign.run_campaign,
    "init": cluster.init_campaign,
    "check": cluster.check_setup,
    "submit": campaign.submit_campaign,
    "watch": cluster.watch_campaign,
    "extend": campaign.extend_campaign,
    "status": campaign.print_status,
    "results": results.list_results,
    "predict": results.predict_properties,
    "report": results.write_report,
    "gui": results.serve_gui,
    "verify": campaign.verify_results,
    "search": standalone.search_composition,
    "evaluate": standalone.evaluate_structures,
    "export": import_export.export_campaign,
    "import": import_export.import_sources,
}

app = typer.Typer(
    help="Discover superhard compounds by evolutionary search and machine learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _name, _command in COMMANDS.items():
    app.command(_name)(_command)
app.add_typer(campaign.database_app, name="database")
app.add_typer(potential.app, name="potential")


@app.callback(invoke_without_command=True)
def print_version(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(__version__)
        raise typer.Exit
