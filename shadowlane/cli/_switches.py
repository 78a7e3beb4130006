"""The commands by which a person changes something at the hub. Each is logged there."""

from typing import Annotated

import typer

from shadow_core.record import Json
from shadowlane.cli.options import HubUrl, Note


def register(app: typer.Typer) -> None:
    for command in (accept, reset, pause, resume):
        app.command(rich_help_panel="Decide")(command)


def _post(hub: str | None, path: str, **body: str) -> Json:
    from shadowlane.cli.hub_client import HubClient, user_name

    return HubClient(hub).post(path, by=user_name(), **body)


def accept(
    key: Annotated[str, typer.Argument(help="A key, as `review` or `check` prints it.")],
    note: Note = "",
    undo: Annotated[bool, typer.Option("--undo", help="Count it again.")] = False,
    hub: HubUrl = None,
) -> None:
    """Accept a change as intended. It holds the pass again if it grows past what was seen."""
    from shadowlane.cli.printing import say

    verdict = _post(hub, "/v1/findings/undo" if undo else "/v1/findings/accept", key=key, note=note)
    done = "counts again" if undo else "is accepted"
    print(f"{key} {done}; the verdict is now {verdict['verdict']}")
    for line in verdict.get("rests_on", ()):
        if line.startswith(f"{key} was accepted"):
            say(line, "dim")
    if left := len(verdict.get("review", ())):
        print(f"`shadowlane review` lists {left:,} more")


def reset(note: Note = "", hub: HubUrl = None) -> None:
    """Start the evidence from nothing. What was counted so far stays viewable."""
    print(f"the evidence starts again, in epoch {_post(hub, '/v1/reset', note=note)['epoch']}")


def pause(note: Note = "", hub: HubUrl = None) -> None:
    """Stop replaying, and so spending tokens. Requests are still served."""
    _post(hub, "/v1/pause", note=note)
    print("shadowing is paused")


def resume(note: Note = "", hub: HubUrl = None) -> None:
    """Replay again after a pause."""
    _post(hub, "/v1/resume", note=note)
    print("shadowing has resumed")
