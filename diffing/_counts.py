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
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from diffing._answers import form_findings
from diffing._comparison import RUNAWAY, Comparison, Diff, runaway_findings
from diffing._findings import label
from diffing._gate_checks import CHECKS, JUDGE, ComparedRequest, GateCheck, checks_of
from shadow_core.config.policy import Policy
from shadow_core.record import Record
from shadow_core.run import Run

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
class RequestCounts(Record):
    """What one comparison adds to its conversation."""

    shares: list[str] = field(default_factory=list)  # a count key for each eligible check
    ratios: dict[str, float] = field(default_factory=dict)  # by `check|control`
    tools: list[str] = field(default_factory=list)


def observe(comparison: Comparison, policy: Policy) -> RequestCounts:
    if comparison.blank:
        return RequestCounts()
    primary, candidate = comparison.primary, comparison.candidate
    control = None if comparison.control_erred else comparison.control
    suspect = set() if control else _suspect_checks(comparison, policy)
    primary_wrote = bool(comparison.effects(primary))
    observation = RequestCounts()
    for check in checks_of(policy):
        shown = _keys(check, comparison.candidate_diff)
        if check.has_share_of(ComparedRequest(primary, candidate, primary_wrote, bool(shown))):
            most = 0 if check.minor and check.limit(policy) is None else _MAX_LISTED
            if control:
                other = _listed(_keys(check, comparison.control_diff), most)
            else:
                other = SUSPECT if check.family in suspect else ABSENT
            observation.shares.append(f"{check.name}|{_listed(shown, most)}|{other}")
        if (times := check.ratio(candidate, primary)) is not None:
            usual = check.ratio(control, primary) if control else None
            key = f"{check.name}|{ABSENT if usual is None else ''}"
            baseline = 1.0 if usual is None else min(usual, RUNAWAY)
            observation.ratios[key] = min(times, RUNAWAY) - baseline
    used = _tools(primary, policy)
    both = used & _tools(control, policy) if control else set()
    observation.tools = [f"{USED}|{tool}|" for tool in sorted(used)]
    observation.tools += [f"{USED_BY_BOTH}|{tool}|" for tool in sorted(both)]
    return observation


def _tools(run: Run, policy: Policy) -> set[str]:
    return {label(policy.tool_name(name)) for name in {call.tool for call in run.calls}}


def _keys(check: GateCheck, diff: Diff | None) -> list[str]:
    if diff is None:
        return []
    return [f.key for f in diff.findings if check.is_fed_by(f, calls_differ=not diff.tools_match)]


def _suspect_checks(comparison: Comparison, policy: Policy) -> set[str | None]:
    """Without a control, noise still shows as the primary straying from the candidate."""
    primary, candidate, control = comparison.primary, comparison.candidate, comparison.control
    strayed = [*runaway_findings(primary, candidate), *form_findings(primary, candidate, policy)]
    checks = {finding.check for finding in strayed}
    # What makes a running control fail, such as an outage at the model's API, hits both.
    if control and not (control.error and control.error.kind == "unusable"):
        crashed = any(finding.kind == "error" for finding in comparison.candidate_diff.findings)
        checks |= {c.name for c in CHECKS if c.counts_failures or (crashed and c.follows_failures)}
    return checks


def _listed(keys: list[str], most: int) -> str:
    return UNLISTED if len(keys) > most else ",".join(sorted(keys))


def tally(observations: Iterable[RequestCounts]) -> list[Count]:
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
    return [_share(f"{JUDGE.name}|{UNLISTED * candidate_worse}|{control}", WEIGHT)]


def _share(key: str, amount: int) -> Count:
    check, *sides = key.split("|")
    unlisted = [side if side in ("", ABSENT, SUSPECT) else UNLISTED for side in sides]
    return Count(key, amount, "|".join([check, *unlisted]))


def _on_grid(value: float) -> list[tuple[float, float]]:
    above = min(bisect_right(GRID, value), len(GRID) - 1)
    low, high = GRID[above - 1], GRID[above]
    part = (value - low) / (high - low)
    return [(low, 1 - part), (high, part)]
