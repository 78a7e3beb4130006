import asyncio
import contextlib
import itertools
import json
import math
import os
import statistics
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shadowlane.cli.options import DEFAULT_CONFIG, ConfigFile, HubUrl

if TYPE_CHECKING:
    from shadow_core.capture import Captured
    from shadow_store.archive import Filed
    from shadowlane.explain._examples import HubFinding
    from shadowlane.verdict.causes import Explanation

_UNDECIDED_STATUS, _INTERRUPTED_STATUS = 3, 130
_MOST_LISTED = 12
_USUAL_BUDGET = "2M"
_FEWEST_REPLAYS, _MOST_REPLAYS = 50, 400  # that an answer usually takes
_PRICED_FROM = 9  # captures


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Decide")(explain)


def explain(
    key: Annotated[
        str, typer.Argument(metavar="KEY", help="A finding or theme, as `check` lists it.")
    ],
    config: ConfigFile = DEFAULT_CONFIG,
    budget: Annotated[
        str | None,
        typer.Option(metavar="AMOUNT", help="Tokens, as in 2M, the default; or dollars: 5usd."),
    ] = None,
    candidate: Annotated[
        str | None, typer.Option(metavar="URL", help="Or a name in backtest.candidates.")
    ] = None,
    folder: Annotated[Path | None, typer.Option(help="Start the candidate from here.")] = None,
    ref: Annotated[str | None, typer.Option(help="Start the candidate from this git ref.")] = None,
    frozen: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="As for a backtest.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    hub: HubUrl = None,
) -> None:
    """Find which change causes a finding. Status: 0 explained, 3 undecided, 2 bad usage."""
    from diffing import NAMED_THEME
    from shadow_core import ConfigError, ShadowlaneError
    from shadowlane.backtest import session
    from shadowlane.backtest.candidates import CandidateFlags
    from shadowlane.backtest.config import parse_budget
    from shadowlane.explain import explaining
    from shadowlane.explain._examples import finding_at_hub
    from shadowlane.logs import configure_logging
    from shadowlane.verdict.reports.forms import write_out

    os.environ.setdefault("SHADOWLANE_LOG_LEVEL", "error")
    configure_logging("explain")
    try:
        limit = parse_budget(_USUAL_BUDGET if budget is None else budget)
    except ValueError as error:
        raise ConfigError(f"--budget: {error}") from None
    if not (key := key.strip()):
        raise ConfigError("KEY is empty: `shadowlane check` lists the findings' keys")
    if key.startswith(NAMED_THEME):  # no replay would ever show it, after spending the budget
        raise ConfigError("a theme that the judge named cannot be explained: take another theme")
    settings = session.offline_config(config)
    is_named = bool(candidate or folder or ref)
    if not is_named and settings.candidate:
        settings = settings.model_copy(
            update={"backtest": settings.backtest.model_copy(update={"candidates": {}})}
        )
    flags = CandidateFlags(_listed(candidate), [folder] if folder else [], _listed(ref))
    if len(contenders := flags.contenders(settings)) > 1:
        raise ConfigError(f"name one candidate of: {', '.join(each.name for each in contenders)}")
    known = None if frozen else finding_at_hub(key, hub, config, must_have=not is_named)
    try:
        with session.opened(settings, [frozen] if frozen else []) as traffic:
            window = traffic.window
            filed = [*filter(None, map(window.get, known.examples))] if known else []
            if not filed:
                print("Searching the archive for examples.", file=sys.stderr)
            captures = _readable(filed or (each for each, _ in window))
            if budget is None:
                captures = _affordable(captures, limit.amount)
            with session.running(settings, contenders, traffic) as (settings, (only,)):
                # Another candidate need not show what the shadowed one did.
                is_real = not is_named and _is_beyond_noise(known)
                parts = key, settings, only.agent, captures, limit, bool(filed), is_real
                result = asyncio.run(explaining.explain(*parts))
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise typer.Exit(_INTERRUPTED_STATUS) from None
    if as_json:
        write_out(json.dumps(result.to_dict(), indent=2))
    else:
        _show(result)
    if known and known.candidate == result.candidate:
        try:
            known.hub.post(f"/v1/explanations?pair={known.pair}", **result.to_dict())
        except ShadowlaneError as error:
            print(f"warning: the console will not show it: {error}", file=sys.stderr)
    raise typer.Exit(_UNDECIDED_STATUS if result.outcome == "undecided" else 0)


def _affordable(captures: Iterator["Captured"], tokens: float) -> Iterator["Captured"]:
    """A budget that nobody chose is not spent on a search that it is too small to end."""
    from shadow_core import ConfigError

    first = list(itertools.islice(captures, _PRICED_FROM))
    each = statistics.median([capture.primary.tokens or 0 for capture in first] or [0])
    if each * _FEWEST_REPLAYS > tokens:
        raise ConfigError(
            f"a replay takes about {each:,.0f} tokens, and an answer {_FEWEST_REPLAYS} to "
            f"{_MOST_REPLAYS} replays, which is more than the default budget of {_USUAL_BUDGET}: "
            f"allow it with --budget {math.ceil(each * _MOST_REPLAYS / 1e6)}M"
        )
    return itertools.chain(first, captures)


def _listed(value: str | None) -> list[str]:
    return [value] if value else []


def _is_beyond_noise(known: "HubFinding | None") -> bool:
    if known is None:
        return False
    return known.shown - known.shown_by_control > 3 * math.sqrt(
        known.shown + known.shown_by_control
    )


def _readable(captures: Iterable["Filed"]) -> Iterator["Captured"]:
    from shadow_core.errors import RecordError

    for each in captures:
        with contextlib.suppress(RecordError):
            yield each.capture()


def _show(result: "Explanation") -> None:
    from shadowlane._money import dollars
    from shadowlane.cli.printing import say

    for sentence in result.summary:
        say(sentence, "bold")
    for label, suspects in (("Cleared", result.cleared), ("Not tested", result.untested)):
        for each in suspects[:_MOST_LISTED]:
            say(f"  {label}: {each.text}")
        if more := len(suspects[_MOST_LISTED:]):
            say(f"  {label}: {more:,} more, which --json lists")
    cost = f" ({dollars(result.cost)})" if result.cost else ""
    spent = f"{result.replays:,} replays of {result.examples} examples, {result.tokens:,} tokens"
    say(spent + cost, "dim")
