"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DirectoryOption = Annotated[
    Path | None,
    typer.Option(
        "--dir", help="The campaign directory: the current one if it is one, else bno-campaign."
    ),
]
SettingsArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[PRESET|FILE]",
        help="A preset such as quick, or a YAML file. Else campaign.yaml, or the default preset.",
    ),
]
WorkersOption = Annotated[
    int | None, typer.Option("--workers", help="One for each core by default; one with VASP.")
]
SubmitOption = Annotated[
    bool, typer.Option("--submit", help="Only add the Fireworks, as is always done on a queue.")
]
