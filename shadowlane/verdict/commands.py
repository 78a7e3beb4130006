import contextlib
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shadowlane.cli.options import HtmlOption, HubUrl
from shadowlane.verdict.reports import FormatOption, JsonOption, Report, chosen_format, show

if TYPE_CHECKING:
    from shadowlane.cli.hub_client import HubClient

_POLL_SECONDS = 2.0


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Decide")(check)


def check(
    hub: HubUrl = None,
    candidate: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Wait unless this version is shadowed.")
    ] = None,
    wait: Annotated[
        str,
        typer.Option(metavar="DURATION", help="Poll this long for a pass or a fail, as in 10m."),
    ] = "0s",
    form: FormatOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Print the verdict. Status: 0 pass, 1 fail, 3 wait, 2 bad usage or no hub."""
    from shadow_core import ConfigError
    from shadow_core.config.values import parse_duration
    from shadowlane.cli.hub_client import HubClient

    form = chosen_format(form, as_json)
    if candidate == "":  # an unset shell variable must not turn the guard off
        raise ConfigError("--candidate is empty: give the version, or leave the option out")
    try:
        deadline = time.monotonic() + parse_duration(wait)
    except ValueError as error:
        raise ConfigError(f"--wait: {error}") from None
    client = HubClient(hub)
    report = _poll(client, candidate, deadline)
    if html is not None:
        _write_html(html, report, client)
    show(report, form)
    raise typer.Exit(report.verdict.exit_status)


def _write_html(path: Path, report: Report, client: "HubClient") -> None:
    from shadow_store.stored import StoredComparison
    from shadowlane.cli.hub_client import NotFound
    from shadowlane.console import MAX_CHAT_REQUESTS, example_ids, write_report

    kept: dict[str, StoredComparison] = {}

    def fetch(ids: list[str]) -> None:
        for id in (id for id in ids if id not in kept):
            with contextlib.suppress(NotFound):  # past retention
                kept[id] = StoredComparison.from_dict(client.get(f"/v1/comparisons/{id}"))

    fetch(example_ids(report))
    for key, pair in dict.fromkeys((each.conversation, each.pair.id) for each in kept.values()):
        if key and len(kept) < MAX_CHAT_REQUESTS:
            listed = client.get("/v1/comparisons", pair=pair, conversation=key, limit="1000")
            fetch([each["id"] for each in listed["comparisons"] if each["conversation"] == key])
    write_report(path, report, list(kept.values()))


def _poll(client: "HubClient", candidate: str | None, deadline: float) -> Report:
    from shadowlane.cli.hub_client import HubUnreachable

    while True:
        left = deadline - time.monotonic()
        try:
            report = client.report(candidate)
            if report.verdict.verdict != "wait" or left <= 0:
                return report
        except HubUnreachable:  # a hub that is restarting is worth the wait
            if left <= 0:
                raise
        time.sleep(min(left, _POLL_SECONDS))
