"""The counts of one check, read as two samples: one that can pass it, and one that can fail it.

They are the same sample while all is known. Whatever is unknown goes against the candidate in the
first and for it in the second, so that it leads to `wait`.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from diffing._comparison import RUNAWAY
from diffing._counts import ABSENT, SUSPECT, UNLISTED, WEIGHT

Entry = tuple[str, str, float]  # the candidate's part of a key, the control's, and conversations

_FAILURES = ("error:", "blocked:", UNLISTED)


def _weights() -> dict[float, float]:
    return defaultdict(float)


@dataclass(slots=True)
class CheckSamples:
    span: float  # every value is within this distance of zero
    to_pass: dict[float, float] = field(default_factory=_weights)
    to_fail: dict[float, float] = field(default_factory=_weights)
    size: float = 0.0
    excess: float = 0.0  # like all below, summed over conversations
    candidate: float = 0.0
    control: float = 0.0
    controlled: float = 0.0


def entries_by_check(counts: Mapping[str, int]) -> dict[str, list[Entry]]:
    entries = defaultdict(list)
    for key, amount in counts.items():
        parts = key.split("|")
        if len(parts) == 3 and amount > 0:
            entries[parts[0]].append((parts[1], parts[2], amount / WEIGHT))
    return entries


def share_evidence(
    entries: list[Entry], accepted: Set[str], *, rescored: bool, uncontrolled_fails: bool
) -> CheckSamples:
    """`rescored`: an accepted finding feeds this check, so it may be among the unlisted ones."""

    def shows(side: str) -> bool:
        return bool(side) and not (accepted and accepted >= set(side.split(",")))

    evidence = CheckSamples(span=1.0)
    for ours, theirs, weight in entries:
        candidate = shows(ours)
        surely = candidate and not (rescored and ours == UNLISTED)
        evidence.size += weight
        evidence.candidate += weight * candidate
        if theirs in (ABSENT, SUSPECT):
            evidence.to_pass[candidate] += weight
            if uncontrolled_fails:
                evidence.to_fail[surely - (theirs == SUSPECT)] += weight
            continue
        control = shows(theirs)
        evidence.controlled += weight
        evidence.control += weight * control
        evidence.to_pass[candidate - (control and not (rescored and theirs == UNLISTED))] += weight
        evidence.to_fail[surely - control] += weight
    evidence.excess = evidence.candidate - evidence.control
    return evidence


def top_finding(entries: list[Entry], accepted: Set[str]) -> tuple[str, float, float]:
    """The finding most in excess, and the conversations in which each shadow side showed it."""
    shown: dict[str, float] = defaultdict(float)
    noise: dict[str, float] = defaultdict(float)
    for ours, theirs, weight in entries:
        for side, total in ((ours, shown), (theirs, noise)):
            for key in side.split(","):
                total[key] += weight
    named = shown.keys() - accepted - {"", UNLISTED}
    key = max(sorted(named), key=lambda key: shown[key] - noise[key], default=UNLISTED)
    return key, shown[key], noise[key]


def failures_alone(entries: list[Entry]) -> list[Entry]:
    """Of a check that counts failures: the candidate's crashes and blocked effects, not offset."""

    def failures(side: str) -> str:
        return ",".join(key for key in side.split(",") if key.startswith(_FAILURES))

    return [(failures(ours), ABSENT, weight) for ours, _, weight in entries]


def ratio_evidence(entries: list[Entry], limit: float, *, uncontrolled_fails: bool) -> CheckSamples:
    """Values are ratios less 1.

    Noise alone lifts the mean of a ratio above 1, which a control cancels. Without one, only the
    geometric mean can fail the check: each ratio is replaced by a logarithm that equals it at the
    limit and is below it elsewhere.
    """
    evidence = CheckSamples(span=RUNAWAY)
    for ours, theirs, weight in entries:
        excess = float(ours)
        evidence.size += weight
        evidence.excess += weight * excess
        evidence.to_pass[excess] += weight
        if theirs != ABSENT:
            evidence.controlled += weight
            evidence.to_fail[excess] += weight
        elif uncontrolled_fails:
            times = max(1 + excess, 1 / RUNAWAY)
            evidence.to_fail[max(limit * (1 + math.log(times / limit)) - 1, -RUNAWAY)] += weight
    return evidence
