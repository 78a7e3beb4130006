"""The results of cases and drills, for a terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from shadow_core._cases._summary import CasesSummary, Group, Spread
from shadow_core._store._drills import DrillReport
from shadowlane._reports._content import printable
from shadowlane._reports._terminal import _encodable, _table

_MAX_CASES = 30
_MAX_PROBLEMS = 4
_MAX_EXAMPLES = 5
_COLUMNS = ("cases", "trials", "pass rate", "95% interval", "score", "calls", "tokens", "seconds")


def say(line: str = "", style: str = "") -> None:
    Console().print(Text(_encodable(printable(line)), style), soft_wrap=True)


def _show_table(first: str, numbers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = _table((first, *numbers), tuple(numbers))
    for row in rows:
        table.add_row(*(Text(_encodable(printable(str(cell)))) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)


def _figure(spread: Spread | None, digits: int) -> str:
    if spread is None:
        return "unknown"
    mean = f"{spread.mean:.{digits}f}"
    return mean if spread.deviation is None else f"{mean} ±{spread.deviation:.{digits}f}"


def _row(group: Group) -> list[object]:
    spreads = ((group.score, 2), (group.calls, 1), (group.tokens, 0), (group.seconds, 2))
    rate, interval = f"{group.pass_rate:.0%}", f"{group.low:.0%} to {group.high:.0%}"
    return [group.name, group.cases, group.trials, rate, interval, *(_figure(*s) for s in spreads)]


def show_summary(summary: CasesSummary) -> None:
    total = summary.total
    counts = f"{total.passed} of {total.trials} trials passed on {summary.version}"
    if summary.passed:
        say(f"PASS: {counts}", "bold green")
    else:
        say(f"FAIL: {'; '.join(summary.reasons)}", "bold red")
        say(counts, "dim")
    say()
    groups = [*summary.categories, *([total] if len(summary.categories) > 1 else [])]
    _show_table("category", _COLUMNS, map(_row, groups))
    failed = sorted((c for c in summary.cases if c.passed < c.trials), key=lambda c: c.passed)
    for case in failed[:_MAX_CASES]:
        say()
        say(f"{case.name}: passed {case.passed} of {case.trials}", "bold")
        problems = sorted(case.problems.items(), key=lambda problem: -problem[1])
        for problem, trials in problems[:_MAX_PROBLEMS]:
            say(f"  {trials}x {problem}")
        if more := len(problems[_MAX_PROBLEMS:]):
            say(f"  and {more} more problems; --json lists all")
    if more := len(failed[_MAX_CASES:]):
        say(f"and {more} more failing cases; --json lists all")
    if summary.faulted:
        say()
        say(f"A fault fired in {summary.faulted} of {total.trials} trials.")
        rows = [(row.title, row.trials, len(row.cases), row.cases[0]) for row in summary.drill]
        _show_findings(("trials", "cases", "example"), rows)
    for note in summary.notes:
        say(note, "yellow")


def _show_findings(numbers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        _show_table("under a fault", numbers, rows)
    else:
        say("No run looped, repeated a write or wrote after a failed step.")


def show_drills(report: DrillReport) -> None:
    sides = [*report.drills]
    say("Drills in which a fault fired: " + ", ".join(f"{s} {report.drills[s]}" for s in sides))
    rows = [[row.title, *(getattr(row, side) for side in sides)] for row in report.findings]
    _show_findings(sides, rows)
    for example in report.examples[:_MAX_EXAMPLES]:
        say()
        say(f"{example.side}, on {example.comparison}: {'; '.join(example.findings)}", "bold")
        say("  " + ", ".join(example.calls))
