"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("shadowlane.yaml")
DEFAULT_PORT = 8080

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
Port = Annotated[
    int,
    typer.Option(
        min=1,
        max=65525,
        help="The gateway's port. Its admin port is the next one, and the hub's is 10 higher.",
    ),
]
HtmlOption = Annotated[
    Path | None,
    typer.Option("--html", metavar="FILE", help="Also write the console's views to one file."),
]
Note = Annotated[str, typer.Option(help="Why; it is kept in the log of actions.")]


JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
EarlierPair = Annotated[str | None, typer.Option(help="An earlier pair's id.")]


def ports_from(port: int) -> dict[str, int]:
    return {"gateway": port, "admin": port + 1, "hub": port + 10}
