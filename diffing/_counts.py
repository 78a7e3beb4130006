"""Evidence as counts, which any number of workers can add to in any order.

A conversation adds WEIGHT in all to each check for which it has an eligible request, under keys
of the form `check|candidate|control`:

- For a share, each side lists its findings, so that accepting one rescores the past. `*` stands
  for findings that are not listed.
- For a ratio, the candidate's part is a point of GRID: its ratio less the control's.
- The control's part is ABSENT where no control ran well, or SUSPECT where none did and there is a
  sign that the candidate is not to blame.

The weight is shared between the conversation's requests, or between the two nearest points of the
grid. That keeps the mean, and since a logarithm is concave it can only lower a bet's winnings, so
the gate's error rates hold however the requests of a conversation depend on each other.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from diffing._answers import form_findings
from diffing._comparison import (
    EFFECT_CHECKS,
    MEASURES,
    RUNAWAY,
    RUNAWAY_CHECKS,
    Comparison,
    Diff,
    ratio,
    runaway_findings,
)
from diffing._findings import label
from shadow_core._config._policy import Policy
from shadow_core._record import Record
from shadow_core._run import Run

WEIGHT = 720_720  # divisible by every number up to 16
ABSENT, SUSPECT, UNLISTED = "!", "?", "*"
CONVERSATIONS = "conversations||"
# Comparisons in which the primary called a tool, and in which the control did too.
USED, USED_BY_BOTH = "used", "used_by_both"

_STEPS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.67, 1.0, 1.5, 2.0, 3.0)
GRID = (*(-step for step in reversed(_STEPS)), 0.0, *_STEPS)
_MAX_LISTED = 16


class Count(NamedTuple):
    key: str
    amount: int
    fallback: str  # one of a small fixed set, for a store that has no room for a new key


@dataclass(slots=True)
class Observation(Record):
    """What one comparison adds to its conversation."""

    shares: list[str] = field(default_factory=list)  # a count key for each eligible check
    ratios: dict[str, float] = field(default_factory=dict)  # by `check|control`
    tools: list[str] = field(default_factory=list)


def observe(comparison: Comparison, policy: Policy) -> Observation:
    if comparison.blank:
        return Observation()
    primary, candidate = comparison.primary, comparison.candidate
    control = None if comparison.control_erred else comparison.control
    shown = _by_check(comparison.candidate_diff, policy)
    noise = _by_check(comparison.control_diff, policy) if comparison.control_diff else {}
    suspect = set() if control else _suspect_checks(comparison, policy)
    observation = Observation()
    for check in _eligible(comparison, shown, policy):
        # Reads differ in too many ways to list, unless a limit makes accepting them matter.
        most = 0 if check == "tools" and policy.gate.limits.tools is None else _MAX_LISTED
        if control:
            other = _listed(noise.get(check, []), most)
        else:
            other = SUSPECT if check.partition(":")[0] in suspect else ABSENT
        observation.shares.append(f"{check}|{_listed(shown.get(check, []), most)}|{other}")
    for measure in MEASURES:
        if (times := ratio(measure, candidate, primary)) is not None:
            usual = ratio(measure, control, primary) if control else None
            key = f"{measure}|{ABSENT if usual is None else ''}"
            baseline = 1.0 if usual is None else min(usual, RUNAWAY)
            observation.ratios[key] = min(times, RUNAWAY) - baseline
    used = _tools(primary, policy)
    both = used & _tools(control, policy) if control else set()
    observation.tools = [f"{USED}|{tool}|" for tool in sorted(used)]
    observation.tools += [f"{USED_BY_BOTH}|{tool}|" for tool in sorted(both)]
    return observation


def critical_tools(policy: Policy) -> list[str]:
    return [label(name) for name, tool in policy.tools.items() if tool.critical]


def _tools(run: Run, policy: Policy) -> set[str]:
    return {label(policy.tool_name(name)) for name in {call.tool for call in run.calls}}


def _by_check(diff: Diff, policy: Policy) -> dict[str, list[str]]:
    keys = defaultdict(list)
    critical = critical_tools(policy)
    for finding in diff.findings:
        if finding.check:
            keys[finding.check].append(finding.key)
        if finding.check in EFFECT_CHECKS and not diff.tools_match:
            keys["tools"].append(finding.key)
        if finding.check in EFFECT_CHECKS and finding.tool in critical:
            keys[f"{finding.check}:{finding.tool}"].append(finding.key)
    return keys


def _eligible(comparison: Comparison, shown: dict[str, list[str]], policy: Policy) -> Iterator[str]:
    primary, candidate = comparison.primary, comparison.candidate
    # Two failures of one request do not show that the candidate works.
    if "errors" in shown or not (primary.error and candidate.error):
        yield "errors"
    if primary.recorded_nothing and candidate.recorded_nothing:
        return
    yield "tools"
    for check in EFFECT_CHECKS if comparison.effects(primary) else ["extra_effects"]:
        yield check
        yield from (f"{check}:{tool}" for tool in critical_tools(policy))
    if primary.answer is not None:
        yield "answers"
    for measure, check in RUNAWAY_CHECKS.items():
        if ratio(measure, candidate, primary) is not None:
            yield check


def _suspect_checks(comparison: Comparison, policy: Policy) -> set[str | None]:
    """Without a control, noise still shows as the primary straying from the candidate."""
    primary, candidate, control = comparison.primary, comparison.candidate, comparison.control
    strayed = [*runaway_findings(primary, candidate), *form_findings(primary, candidate, policy)]
    checks = {finding.check for finding in strayed}
    # What makes a running control fail, such as an outage at the model's API, hits both.
    if control and not (control.error and control.error.kind == "unusable"):
        checks.add("errors")
        if any(finding.kind == "error" for finding in comparison.candidate_diff.findings):
            checks.add("missing_effects")
    return checks


def _listed(keys: list[str], most: int) -> str:
    return UNLISTED if len(keys) > most else ",".join(sorted(keys))


def tally(observations: Iterable[Observation]) -> list[Count]:
    """The counts of one conversation."""
    shares: dict[str, Counter[str]] = defaultdict(Counter)
    ratios: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    tools: Counter[str] = Counter()
    for observation in observations:
        for key in observation.shares:
            shares[key.partition("|")[0]][key] += 1
        for key, excess in observation.ratios.items():
            measure, control = key.split("|")
            ratios[measure][control].append(excess)
        tools.update(observation.tools)
    counts = [Count(CONVERSATIONS, 1, CONVERSATIONS)] if shares else []
    for keys in shares.values():
        eligible = keys.total()
        counts += [_share(key, round(WEIGHT * times / eligible)) for key, times in keys.items()]
    for measure, by_control in ratios.items():
        eligible = sum(map(len, by_control.values()))
        for control, values in by_control.items():
            for point, part in _on_grid(sum(values) / len(values)):
                key = f"{measure}|{point:g}|{control}"
                counts.append(Count(key, round(WEIGHT * part * len(values) / eligible), key))
    counts += [Count(key, times, f"{USED}|{UNLISTED}|") for key, times in tools.items()]
    return [count for count in counts if count.amount]


def tally_judged(candidate_worse: bool | None, control_worse: bool | None) -> list[Count]:
    """The counts of one judged comparison, of which a conversation must give at most one.

    Each argument says whether that side's answer was worse than the primary's. None is unknown,
    which for the control includes having none.
    """
    if candidate_worse is None:
        return []
    control = ABSENT if control_worse is None else UNLISTED * control_worse
    return [_share(f"judge|{UNLISTED * candidate_worse}|{control}", WEIGHT)]


def _share(key: str, amount: int) -> Count:
    check, *sides = key.split("|")
    unlisted = [side if side in ("", ABSENT, SUSPECT) else UNLISTED for side in sides]
    return Count(key, amount, "|".join([check, *unlisted]))


def _on_grid(value: float) -> list[tuple[float, float]]:
    above = min(bisect_right(GRID, value), len(GRID) - 1)
    low, high = GRID[above - 1], GRID[above]
    part = (value - low) / (high - low)
    return [(low, 1 - part), (high, part)]
