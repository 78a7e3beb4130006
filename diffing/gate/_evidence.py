"""The counts of one check, read as two samples: one that can pass it, and one that can fail it.

They are the same sample while all is known. Whatever is unknown goes against the candidate in the
first and for it in the second, so that it leads to `wait`.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from diffing.comparing._comparison import RUNAWAY, UNMEASURED
from diffing.gate._counts import EACH, FINDING, WEIGHT, WHOLE
from diffing.gate._scores import ABSENT, UNLISTED, clipped, read_showing, requests_in

Entry = tuple[str, str, float]  # the candidate's side of a key, the control's, and conversations

FAILURES = ("error:", "blocked:")


def _weights() -> dict[float, float]:
    return defaultdict(float)


@dataclass(slots=True)
class CheckSamples:
    span: float  # every value is within this distance of zero
    to_pass: dict[float, float] = field(default_factory=_weights)
    to_fail: dict[float, float] = field(default_factory=_weights)
    size: float = 0.0
    excess: float = 0.0  # like all below, summed over conversations
    candidate: float = 0.0  # those in which it showed the check at all
    control: float = 0.0
    controlled: float = 0.0


class CountsByCheck:
    def __init__(self, counts: Mapping[str, int]) -> None:
        self.amounts = counts
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._findings: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for key, amount in counts.items():
            parts = key.split("|")
            if len(parts) == 3 and amount > 0:
                check, _, finding = parts[0].partition(FINDING)
                entries = self._findings[check][finding] if finding else self._entries[check]
                entries.append((parts[1], parts[2], amount / WEIGHT))

    def conversations(self, check: str) -> list[Entry]:
        return self._entries[check] + self._entries[check + WHOLE]

    def requests(self, check: str) -> list[Entry]:
        """Each conversation's weight is shared between its requests."""
        return self._entries[check] + self._entries[check + EACH]

    def size(self, name: str) -> float:
        return sum(weight for _, _, weight in self._entries[name])

    def findings(self, check: str, *, uncontrolled_fails: bool) -> dict[str, CheckSamples]:
        """Each finding's own samples, over the conversations in which a side showed it."""
        found = defaultdict(list, {key: [*each] for key, each in self._findings[check].items()})
        for ours, theirs, weight in self._entries[check]:
            showing = read_showing(ours, theirs)
            mine, others = ours.split(","), theirs.split(",")
            for key in showing.findings:
                control = UNLISTED * (key in others) if showing.controlled else theirs
                found[key].append((UNLISTED * (key in mine), control, weight))
        return {
            key: share_evidence(each, set(), rescored=False, uncontrolled_fails=uncontrolled_fails)
            for key, each in found.items()
        }


def share_evidence(
    entries: list[Entry], accepted: Set[str], *, rescored: bool, uncontrolled_fails: bool
) -> CheckSamples:
    """`rescored`: an accepted finding feeds this check, so it may be among the unlisted ones."""
    doubtful = {*accepted, UNLISTED} if rescored else accepted
    unproven, unmeasured = {*doubtful, *UNMEASURED}, {*accepted, *UNMEASURED}
    evidence = CheckSamples(span=1.0)
    for ours, theirs, weight in entries:
        showing = read_showing(ours, theirs)
        candidate = requests_in(showing.candidate, accepted) + requests_in(showing.alone, accepted)
        control = requests_in(showing.control, accepted)
        evidence.size += weight
        evidence.candidate += weight * min(candidate, 1)
        evidence.control += weight * min(control, 1)
        evidence.controlled += weight * showing.controlled
        evidence.excess += weight * clipped(candidate - control)
        evidence.to_pass[clipped(candidate - requests_in(showing.control, doubtful))] += weight
        surely = requests_in(showing.candidate, unproven) - requests_in(showing.control, unmeasured)
        if uncontrolled_fails:
            surely += requests_in(showing.alone, unproven) - showing.suspect
        if uncontrolled_fails or showing.controlled:
            evidence.to_fail[clipped(surely)] += weight
    return evidence


def failures_alone(requests: list[Entry]) -> list[Entry]:
    """Of a check that counts failures: the candidate's crashes and blocked effects, not offset."""

    def failures(side: str) -> str:
        return ",".join(key for key in side.split(",") if key.startswith((*FAILURES, UNLISTED)))

    return [(failures(ours), ABSENT, weight) for ours, _, weight in requests]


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
