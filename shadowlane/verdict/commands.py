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
    from shadowlane.console import example_ids, write_report

    examples = []
    for id in example_ids(report):
        with contextlib.suppress(NotFound):  # past retention
            examples.append(StoredComparison.from_dict(client.get(f"/v1/comparisons/{id}")))
    write_report(path, report, examples)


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
