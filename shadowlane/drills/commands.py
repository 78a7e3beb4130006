"""`shadowlane drills`."""

import json

import typer

from shadowlane.cli.options import EarlierPair, HubUrl, JsonFlag


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Test")(drills)


def drills(pair: EarlierPair = None, hub: HubUrl = None, as_json: JsonFlag = False) -> None:
    """Show how the candidate and the control coped with faults on shadow traffic."""
    from shadowlane.cli.hub_client import HubClient
    from shadowlane.cli.printing import say
    from shadowlane.drills._report import show_drills
    from shadowlane.drills.store import DrillReport

    found = HubClient(hub).get("/v1/drills", pair=pair)
    if as_json:
        print(json.dumps(found, indent=2))
    elif found["drills"]:
        show_drills(DrillReport.from_dict(found))
    elif found["enabled"]:
        say("No fault has fired yet for this pair of versions.")
    else:
        say("Drills are off: set drills.share and drills.faults in the config.")
