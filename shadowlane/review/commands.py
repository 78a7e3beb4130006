import json

import typer

from shadowlane.cli.options import HubUrl
from shadowlane.verdict.reports import JsonOption


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Decide")(review)


def review(hub: HubUrl = None, as_json: JsonOption = False) -> None:
    """List everything that the pass waits on from a person, with examples and what to do."""
    from shadowlane.cli.hub_client import HubClient

    listed = HubClient(hub).get("/v1/review")
    print(json.dumps(listed, indent=2))
