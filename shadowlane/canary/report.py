"""A rollout, for a terminal."""

import time
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from shadow_core.record import Json
from shadowlane.canary._examples import DIGEST
from shadowlane.canary.records import CanaryCheck, Rollout, Transition
from shadowlane.verdict.reports.content import printable

_STATES = {True: ("ok", "suspect", "harm"), False: ("suspect", "harm")}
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
    if rollout.current.kind == "read_only" and rollout.is_under_way:
        share = status["read_only_share"] * 100
        console.print(f"the candidate gets {share:g}% of conversations, read-only")
    else:
        console.print(f"the canary serves {status['share'] * 100:g}% of conversations")
    for each in status["read_only"] if rollout.current.kind == "read_only" else ():
        console.print(printable(f"  {each['requests']:,} {each['result']}: {each['meaning']}"))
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
    if shown := [c for c in checks if c.state in _STATES[c.stage == latest]]:
        console.print()
        console.print(_checks(shown), soft_wrap=False)
    if unknown := [c.name for c in checks if c.stage == latest and c.state == "unknown"]:
        console.print(printable(f"no data yet on {', '.join(unknown)}"))
    console.print()
    for each in reversed(status["transitions"]):
        if each["rollout"] == rollout.id:
            console.print(_with_ids(transition_line(Transition.from_dict(each)), status))
    for line in _to_open(status, checks):
        console.print(printable(line))


def _with_ids(text: str, status: Json) -> str:
    """With each conversation's digest as the id of its example."""
    ids, rollout = status["examples"], status["rollout"]["id"]
    return DIGEST.sub(lambda found: ids.get(f"{rollout}:{found[0]}", "(not kept)"), text)


def _to_open(status: Json, checks: list[CanaryCheck]) -> Iterator[str]:
    ids, rollout = status["examples"], status["rollout"]["id"]
    for check in checks:
        if kept := [id for each in check.examples if (id := ids.get(f"{rollout}:{each}"))]:
            yield f"examples of {check.name} at {check.stage}: {', '.join(kept)}"
    if first := next((id for name, id in ids.items() if name.startswith(rollout)), None):
        yield f"to read a conversation: shadowlane show {first}"
    if status["writes"]:
        path = f"/v1/effects?side=canary&rollout={rollout}&format=csv"
        yield f"writes that the canary attempted: {status['writes']:,}; the hub has them at {path}"
    for gap in status["gaps"]:
        yield f"missing from the canary's writes: {gap}"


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
            _mean(check, check.primary, check.primary_count),
            _mean(check, check.canary, check.canary_count),
            check.limit,
            f"{check.evidence:.0%}",
            "none" if not check.bound else "shown" if check.is_under_bound else "not yet shown",
        )
    return table


def _mean(check: CanaryCheck, mean: float | None, count: int) -> str:
    return "unknown" if mean is None else f"{check.written(mean)} (n={count})"
