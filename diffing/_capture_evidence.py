"""From a capture and its replays to evidence, and from evidence to a verdict in memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cached_property

from diffing._comparison import Comparison, compare
from diffing._counts import Count, RequestCounts, observe, tally
from diffing._findings import FindingTotal
from diffing._gate import decide
from diffing._ranking import add_findings
from diffing._verdict import TrafficStatus, Verdict
from shadow_core.config.policy import Policy
from shadow_core.run import Run


@dataclass
class CaptureEvidence:
    comparison: Comparison
    request_counts: RequestCounts  # tallied with those of the rest of its conversation
    conversation: str | None  # None if the request stands alone

    @cached_property
    def counts(self) -> list[Count]:
        """What it adds to the gate's counts, if it stands alone."""
        return tally([self.request_counts])


def evidence_of(
    primary: Run,
    candidate: Run,
    control: Run | None,
    policy: Policy,
    conversation: str | None = None,
) -> CaptureEvidence:
    """Raises RunTooLargeError for a run past a limit of the diff."""
    comparison = compare(primary, candidate, control, policy)
    return CaptureEvidence(comparison, observe(comparison, policy), conversation)


class EvidenceTally:
    """Adds up evidence as the store does. `status` gives what the evidence cannot tell."""

    def __init__(self, policy: Policy, status: TrafficStatus) -> None:
        self.policy = policy
        self.status = status
        self.counts: Counter[str] = Counter()
        self.totals: dict[str, FindingTotal] = {}
        self._open: dict[str, list[RequestCounts]] = defaultdict(list)

    def add(self, evidence: CaptureEvidence) -> None:
        comparison = evidence.comparison
        if comparison.blank:
            return
        add_findings(self.totals, comparison)
        self.status.compared += 1
        self.status.tainted += comparison.tainted
        self.status.control_errors += comparison.control_erred
        self.status.has_control |= comparison.control is not None
        if evidence.conversation is None:
            self._count(evidence.counts)
        else:
            self._open[evidence.conversation].append(evidence.request_counts)

    def close_conversations(self) -> None:
        """A conversation counts once, when it is over."""
        for requests in self._open.values():
            self._count(tally(requests))
        self._open.clear()

    def verdict(self, accepted: Set[str] = frozenset()) -> Verdict:
        return decide(self.counts, list(self.totals.values()), accepted, self.status, self.policy)

    def _count(self, counts: Iterable[Count]) -> None:
        for count in counts:
            self.counts[count.key] += count.amount
