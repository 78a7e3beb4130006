"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("shadowlane.yaml")

ConfigFile = Annotated[
    Path, typer.Option("--config", "-c", envvar="SHADOWLANE_CONFIG", help="The config file.")
]
HubUrl = Annotated[
    str | None,
    typer.Option(
        "--hub",
        envvar="SHADOWLANE_HUB",
        help="The hub's URL. Default: the one in ./shadowlane.yaml, or http://127.0.0.1:8090.",
    ),
]
HtmlOption = Annotated[
    Path | None,
    typer.Option("--html", metavar="FILE", help="Also write the console's views to one file."),
]
Note = Annotated[str, typer.Option(help="Why; it is kept in the log of actions.")]


JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
EarlierPair = Annotated[str | None, typer.Option(help="An earlier pair's id.")]
