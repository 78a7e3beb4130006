"""A rollout, for a terminal."""

import time

from rich.console import Console
from rich.table import Table
from rich.text import Text

from shadow_core.record import Json
from shadowlane.canary.records import CanaryCheck, Rollout, Transition
from shadowlane.verdict.reports.content import printable

_COLOURS = {"ok": "green", "suspect": "yellow", "harm": "red", "unknown": "dim"}


def show_canary(status: Json) -> None:
    """`status` is the body of `GET /v1/canary`."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.width = console.width if console.is_terminal else 200
    if status["rollout"] is None:
        console.print("There is no rollout. Begin one with `shadowlane canary start`.")
        return
    rollout, progress = Rollout.from_dict(status["rollout"]), status["progress"]
    forced = " (forced)" if rollout.forced else ""
    state = f"{rollout.status.replace('_', ' ')} at {rollout.current.name}"
    if problem := status.get("problem"):
        console.print(printable(f"{status['summary']}{forced}"), style="bold")
        console.print(printable(problem), style="red")
    else:
        console.print(printable(f"{rollout.version}{forced}: {state}"), style="bold")
        if rollout.is_under_way and progress and (primary := progress.get("primary")):
            console.print(printable(f"the primary now runs {primary}, not {rollout.primary}"))
    console.print(f"the canary serves {status['share'] * 100:g}% of conversations")
    names = [f"[{s.name}]" if i == rollout.stage else s.name for i, s in enumerate(rollout.stages)]
    console.print(f"stages: {' > '.join(names)}")
    if progress and progress["waiting_for"]:
        age = max(0, time.time() - progress["at"])
        console.print(printable(f"waiting for {progress['waiting_for']} (judged {age:.0f} s ago)"))
    elif not progress and rollout.is_under_way:
        console.print("not judged yet: the `jobs` role does so at its next step")
    checks = [CanaryCheck.from_dict(each) for each in progress["checks"]] if progress else []
    # Earlier stages matter only where they have something to say.
    latest = next((check.stage for check in reversed(checks) if check.canary_count), None)
    if shown := [c for c in checks if c.stage == latest or c.state in ("suspect", "harm")]:
        console.print()
        console.print(_checks(shown), soft_wrap=False)
    console.print()
    for each in reversed(status["transitions"]):
        if each["rollout"] == rollout.id:
            console.print(transition_line(Transition.from_dict(each)))


def transition_line(transition: Transition) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(transition.at))
    by = f" by {transition.by}" if transition.by else ""
    place = f"{'to' if transition.action in ('advance', 'approve') else 'at'} {transition.stage}"
    action = transition.action.replace("_", " ")
    return printable(f"{when}  {action} {place}{by}: {transition.reason}")


def _checks(checks: list[CanaryCheck]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="underline")
    for name in ("check", "stage", "state", "primary", "canary", "limit", "evidence", "bound"):
        table.add_column(name, overflow="fold")
    for check in checks:
        table.add_row(
            Text(printable(check.name)),
            check.stage,
            Text(check.state, _COLOURS[check.state]),
            _mean(check.primary, check.primary_count),
            _mean(check.canary, check.canary_count),
            check.limit,
            f"{check.evidence:.0%}",
            "none" if not check.bound else "shown" if check.is_under_bound else "not yet shown",
        )
    return table


def _mean(mean: float | None, count: int) -> str:
    return "unknown" if mean is None else f"{mean:.4g} (n={count})"
