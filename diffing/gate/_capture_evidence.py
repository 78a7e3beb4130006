"""From a capture and its replays to evidence, and from evidence to a verdict in memory."""

import contextlib
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from diffing.answers._departures import ComparedAnswers, compare_answers
from diffing.answers._tally import AnswerTally
from diffing.comparing._comparison import Comparison, compare
from diffing.comparing._findings import FindingTotal
from diffing.gate._answers import note_answers
from diffing.gate._counts import Count, RequestCounts, observe, tally
from diffing.gate._decide import decide
from diffing.gate._follow_ups import follow_up_keys
from diffing.gate._ranking import add_findings
from diffing.gate._unrecorded import unrecorded_keys
from diffing.gate._verdict import TrafficStatus, Verdict
from shadow_core.config.policy import Policy
from shadow_core.run import Run
from shadow_core.traffic import Request


@dataclass
class CaptureEvidence:
    comparison: Comparison
    request_counts: RequestCounts  # tallied with those of the rest of its conversation
    conversation: str | None  # None if the request stands alone
    request_digest: str | None = None  # recognises repeats of a request with no conversation
    answers: list[ComparedAnswers] = field(default_factory=list)  # one for each trial

    def with_trials(
        self, trials: Sequence["CaptureEvidence"], sums: Mapping[str, int]
    ) -> "CaptureEvidence":
        """This comparison, with the counts of all the replays of its request."""
        first, *others = (each.request_counts for each in trials)
        counts = replace(first, trials=others, sums=dict(sums))
        answers = [each for trial in trials for each in trial.answers]
        return replace(self, request_counts=counts, answers=answers)

    @cached_property
    def counts(self) -> list[Count]:
        """What it adds to the gate's counts, if it stands alone."""
        return tally([self.request_counts])

    @cached_property
    def repeat_counts(self) -> list[Count]:
        """What it adds if the same request has been counted: only its differences, kept apart."""
        shares = self.request_counts.shares
        shown = [key for key in shares if key.partition("|")[2].strip("|!?")]
        # Always keep one key, because a request without keys would not be counted.
        return tally(
            [
                replace(
                    self.request_counts,
                    shares=shown or shares[:1],
                    ratios={},
                    amounts={},
                    unknown=[],
                    trials=[],
                    source="repeat",
                )
            ]
        )


def evidence_of(
    primary: Run,
    candidate: Run,
    control: Run | None,
    policy: Policy,
    conversation: str | None = None,
    request: Request | None = None,
) -> CaptureEvidence:
    """Repeats of `request` count once. Raises RunTooLargeError past a limit of the diff."""
    comparison = compare(primary, candidate, control, policy)
    digest = _digest(request) if request and conversation is None else None
    answers = compare_answers(comparison, primary.opening or [], policy.redactor())
    counts = observe(comparison, policy)
    counts.tools += unrecorded_keys(comparison) + follow_up_keys(comparison)
    return CaptureEvidence(comparison, counts, conversation, digest, [answers] if answers else [])


def _digest(request: Request) -> str:
    """Headers are left out, since a request id or a date would make each repeat a new one."""
    body = request.body
    with contextlib.suppress(ValueError, RecursionError):
        body = json.dumps(json.loads(body), sort_keys=True).encode()
    line = f"{request.method} {request.target}\n".encode(errors="replace")
    return hashlib.blake2b(line + body, digest_size=8).hexdigest()


class EvidenceTally:
    """Adds up evidence as the store does. `status` gives what the evidence cannot tell."""

    def __init__(self, policy: Policy, status: TrafficStatus) -> None:
        self.policy = policy
        self.status = status
        self.counts: Counter[str] = Counter()
        self.totals: dict[str, FindingTotal] = {}
        self._open: dict[str, list[RequestCounts]] = defaultdict(list)
        self.answers = AnswerTally()
        self._open_answers: dict[str, list[ComparedAnswers]] = defaultdict(list)
        self._digests: set[str | None] = set()

    def add(self, evidence: CaptureEvidence) -> None:
        comparison = evidence.comparison
        if comparison.blank:
            return
        add_findings(self.totals, comparison)
        self.status.compared += 1
        self.status.tainted += comparison.tainted
        self.status.control_errors += comparison.control_erred
        self.status.has_control |= comparison.control is not None
        self.status.control_outdated += comparison.control_outdated
        self.status.has_turns |= bool(comparison.primary.turns)
        if evidence.conversation is not None:
            self._open[evidence.conversation].append(evidence.request_counts)
            self._open_answers[evidence.conversation] += evidence.answers
        elif evidence.request_digest and evidence.request_digest in self._digests:
            self._count(evidence.repeat_counts)
        else:
            self._digests.add(evidence.request_digest)
            self._count(evidence.counts)
            self.answers.add(evidence.answers)

    def close_conversations(self) -> None:
        """A conversation counts once, when it is over."""
        for requests in self._open.values():
            self._count(tally(requests))
        for answers in self._open_answers.values():
            self.answers.add(answers)
        self._open.clear()
        self._open_answers.clear()

    def verdict(self, accepted: Set[str] = frozenset()) -> Verdict:
        note_answers(self.status, self.answers, self.policy)
        return decide(self.counts, list(self.totals.values()), accepted, self.status, self.policy)

    def _count(self, counts: Iterable[Count]) -> None:
        for count in counts:
            self.counts[count.key] += count.amount
