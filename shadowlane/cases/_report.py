"""The results of cases, for a terminal."""

from shadow_core.cases.summary import CasesSummary, Group, Spread
from shadowlane.cli.printing import say, show_fault_findings, show_table

_MAX_CASES = 30
_MAX_PROBLEMS = 4
_COLUMNS = ("cases", "trials", "pass rate", "95% interval", "score", "calls", "tokens", "seconds")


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
    show_table("category", _COLUMNS, map(_row, groups))
    failed = sorted((c for c in summary.cases if c.passed < c.trials), key=lambda c: c.passed)
    for case in failed[:_MAX_CASES]:
        say()
        say(f"{case.name}: passed {case.passed} of {case.trials}", "bold")
        problems = sorted(case.problems.items(), key=lambda problem: -problem[1])
        for problem, trials in problems[:_MAX_PROBLEMS]:
            say(f"  {trials}x {problem}")
        if more := len(problems[_MAX_PROBLEMS:]):
            say(f"  and {more} more problems; --json lists all")
        if case.example:
            say(f"  shadowlane show {case.example}", "dim")
    if more := len(failed[_MAX_CASES:]):
        say(f"and {more} more failing cases; --json lists all")
    if summary.faulted:
        say()
        say(f"A fault fired in {summary.faulted} of {total.trials} trials.")
        rows = [(row.title, row.trials, len(row.cases), row.cases[0]) for row in summary.drill]
        show_fault_findings(("trials", "cases", "example"), rows)
    for note in summary.notes:
        say(note, "yellow")
