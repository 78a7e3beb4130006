import json
from typing import Annotated

import typer

from shadow_core.record import Json
from shadowlane.cli.options import HubUrl, Note


def register(app: typer.Typer) -> None:
    canary = typer.Typer(
        no_args_is_help=True, help="Carry a version that passed to 100%, in stages."
    )
    for command in (start, status, pause, resume, approve, rollback):
        canary.command()(command)
    app.add_typer(canary, name="canary", rich_help_panel="Decide")


def _post(hub: str | None, action: str, **body: Json) -> None:
    from shadowlane.canary.report import show_canary
    from shadowlane.cli.hub_client import HubClient, user_name

    show_canary(HubClient(hub).post(f"/v1/canary/{action}", by=user_name(), **body))


def start(
    force: Annotated[
        bool, typer.Option("--force", help="Without a pass, or after a rollback. It is logged.")
    ] = False,
    note: Note = "",
    hub: HubUrl = None,
) -> None:
    """Begin the rollout of the version that the canary reports, if it has passed."""
    _post(hub, "start", force=force, note=note)


def status(
    as_json: Annotated[bool, typer.Option("--json", help="With each transition's checks.")] = False,
    hub: HubUrl = None,
) -> None:
    """Show the stage, what it waits for, its checks and the transitions so far."""
    from diffing import Verdict
    from shadowlane.canary.report import show_canary
    from shadowlane.cli.hub_client import HubClient
    from shadowlane.cli.printing import say
    from shadowlane.verdict.reports.content import word

    client = HubClient(hub)
    found = client.get("/v1/canary")
    if as_json:
        print(json.dumps(found, indent=2))
        return
    show_canary(found)
    verdict = Verdict.from_dict(client.get("/v1/verdict"))
    if verdict.candidate and verdict.standing != "rolling_out":  # which is all said above
        step = verdict.next_step or verdict.reason
        say(f"The candidate, {verdict.candidate}: {word(verdict).upper()}. {step}.", "bold")


def pause(note: Note = "", hub: HubUrl = None) -> None:
    """Hold the stage. The canary keeps its share, and harm still rolls it back."""
    _post(hub, "pause", note=note)


def resume(note: Note = "", hub: HubUrl = None) -> None:
    """Let a paused rollout advance again."""
    _post(hub, "resume", note=note)


def approve(note: Note = "", hub: HubUrl = None) -> None:
    """Leave a stage that has had its time and traffic, and waits for a person."""
    _post(hub, "approve", note=note)


def rollback(
    force: Annotated[
        bool, typer.Option("--force", help="Even if the primary already runs the new version.")
    ] = False,
    note: Note = "",
    hub: HubUrl = None,
) -> None:
    """Send everyone to the primary."""
    _post(hub, "rollback", force=force, note=note)
