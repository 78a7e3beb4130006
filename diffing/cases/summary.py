"""Sums up graded trials, and decides on them, alone or against a baseline."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from diffing.cases.grading import Grade
from shadow_core.cases.format import Case
from shadow_core.cases.summary import CaseResult, CasesSummary, DrillRow, Group, Spread
from shadow_core.run import Run
from shadow_core.traffic import Request

_Z_95 = statistics.NormalDist().inv_cdf(0.975)
_ROUNDING = 1e-9
_TRIALS_FOR_NEVER = 3  # fewer failures in a row may be chance, which the threshold is for


@dataclass
class Trial:
    case: Case
    runs: list[Run]
    grade: Grade
    requests: list[Request] = field(default_factory=list)  # as they were sent


def wilson(passed: int, trials: int) -> tuple[float, float]:
    """Cases differ in their chances, which only narrows the true spread of their sum."""
    centre = (passed + _Z_95**2 / 2) / (trials + _Z_95**2)
    half = (
        _Z_95 * math.sqrt(passed * (trials - passed) / trials + _Z_95**2 / 4) / (trials + _Z_95**2)
    )
    return (centre - half if passed else 0.0), (centre + half if passed < trials else 1.0)


def _spread(values: Sequence[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return None
    return Spread(statistics.fmean(known), statistics.stdev(known) if len(known) > 1 else None)


def _total(amounts: Sequence[float | None]) -> float | None:
    return None if None in amounts else sum(amount or 0 for amount in amounts)


def _group(name: str, trials: list[Trial]) -> Group:
    passed = sum(trial.grade.passed for trial in trials)
    calls = [
        sum(call.kind != "state" and not call.handoff for run in trial.runs for call in run.calls)
        for trial in trials
    ]
    return Group(
        name,
        len({trial.case.name for trial in trials}),
        len(trials),
        passed,
        passed / len(trials),
        *wilson(passed, len(trials)),
        score=_spread([trial.grade.score for trial in trials]),
        calls=_spread(calls),
        tokens=_spread([_total([run.tokens for run in trial.runs]) for trial in trials]),
        seconds=_spread([_total([run.seconds for run in trial.runs]) for trial in trials]),
    )


def _result(trials: list[Trial], drill: str) -> CaseResult:
    case, passed = trials[0].case, sum(trial.grade.passed for trial in trials)
    problems = Counter(problem for trial in trials for problem in trial.grade.problems)
    return CaseResult(
        case.name, case.category, case.digest() + drill, len(trials), passed, problems
    )


def _drill_rows(trials: list[Trial]) -> list[DrillRow]:
    rows: dict[str, DrillRow] = {}
    for trial in trials:
        for key, title in {each.key: each.title for each in trial.grade.conduct}.items():
            row = rows.setdefault(key, DrillRow(key, title, 0, []))
            row.trials += 1
            row.cases += [] if trial.case.name in row.cases else [trial.case.name]
    return sorted(rows.values(), key=lambda row: -row.trials)


def summarise(trials: list[Trial], version: str, at: float, drill: str = "") -> CasesSummary:
    """`drill` stands for the faults added to every case, which make it another test."""
    by_case, by_category = defaultdict(list), defaultdict(list)
    for trial in trials:
        by_case[trial.case.name].append(trial)
        by_category[trial.case.category].append(trial)
    return CasesSummary(
        version,
        at,
        _group("all", trials),
        [_group(name, by_category[name]) for name in sorted(by_category)],
        [_result(own, drill) for own in by_case.values()],
        faulted=sum(trial.grade.faulted for trial in trials),
        drill=_drill_rows(trials),
    )


def decide_cases(
    summary: CasesSummary, min_pass_rate: float, baseline: CasesSummary | None, threshold: float
) -> None:
    """Fills in `passed`, `reasons` and `notes`.

    Cases that the baseline has, unedited, are held to it by category. Each other case is held to
    `min_pass_rate`.
    """
    earlier = {case.name: case for case in baseline.cases} if baseline else {}
    known: dict[str, list[tuple[CaseResult, CaseResult]]] = defaultdict(list)
    new = []
    for case in summary.cases:
        before = earlier.pop(case.name, None)
        if before and before.digest == case.digest:
            known[case.category].append((before, case))
        else:
            new.append(case)
    summary.reasons += _regressions(known, threshold)
    if under := [case for case in new if _rate(case) < min_pass_rate - _ROUNDING]:
        which = "new or edited cases" if baseline else "cases"
        how = "failed" if min_pass_rate == 1 else f"are under a pass rate of {min_pass_rate:.0%}"
        summary.reasons.append(f"{len(under)} of {len(new)} {which} {how}")
    if baseline and new:
        summary.notes.append(f"New or edited since the baseline: {_names([c.name for c in new])}")
    if earlier:
        summary.notes.append(f"In the baseline but not run: {_names([*earlier])}")
    summary.passed = not summary.reasons


def _rate(case: CaseResult) -> float:
    return case.passed / case.trials


def _names(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _regressions(
    known: dict[str, list[tuple[CaseResult, CaseResult]]], threshold: float
) -> Iterator[str]:
    for category, pairs in sorted(known.items()):
        before, now = (statistics.fmean(map(_rate, side)) for side in zip(*pairs, strict=True))
        if before - now > threshold + _ROUNDING:
            yield (
                f"{category} fell from {before:.0%} in the baseline to {now:.0%}, "
                f"more than {threshold * 100:g} points"
            )
        # The mean of a large category would hide a case that has gone from always to never.
        elif broken := [new.name for old, new in pairs if _rate(old) == 1 and _never_passes(new)]:
            yield f"always passed in the baseline and now never does: {_names(broken)}"


def _never_passes(case: CaseResult) -> bool:
    return case.passed == 0 and case.trials >= _TRIALS_FOR_NEVER
