"""How one candidate stands, as a backtest's evidence comes in."""

import contextlib
import statistics
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import partial

from diffing import (
    EvidenceTally,
    TrafficStatus,
    Verdict,
    as_if_live,
    rank,
    read_accepts,
    suggestions,
)
from shadow_core.config.policy import Policy
from shadow_core.conversation_keys import counted_by, keyed_by
from shadow_core.run import Run, agreed_kind
from shadow_core.traffic import Mirrored
from shadow_store.config import ServiceConfig
from shadow_store.skips import explain_skip, note_skips
from shadow_store.status import Pair
from shadow_store.stored import Scrubber, redactor_of
from shadow_store.stray_writes import stray_writes
from shadow_worker.code_facts import CodeChanges, Facts
from shadow_worker.prompt_watch import PromptWatch, sighting_of
from shadow_worker.replaying import Lane, Weighed
from shadowlane.backtest._examples import Differing
from shadowlane.backtest._groups import GroupField, GroupTally, differs, without_details
from shadowlane.backtest.results import CandidateResult, RunAverages, Spent
from shadowlane.review.labels.offline import Sitting
from shadowlane.review.labels.sent import SentEvidence
from shadowlane.verdict.changes import Sightings
from shadowlane.verdict.settled import Settled

_RECHECK_GROWTH = 1.02  # a verdict takes milliseconds, so it is not read after every conversation


class _Measures:
    def __init__(self) -> None:
        self._values = {name: array("d") for name in ("tokens", "cost", "seconds")}

    def add(self, run: Run) -> None:
        for name, values in self._values.items():
            if (value := getattr(run, name)) is not None:
                values.append(value)

    def averages(self) -> RunAverages:
        tokens, cost, seconds = self._values.values()
        ordered = sorted(seconds)
        return RunAverages(
            statistics.fmean(tokens) if tokens else None,
            statistics.fmean(cost) if cost else None,
            statistics.median(ordered) if ordered else None,
            ordered[int(0.95 * len(ordered))] if ordered else None,
        )


class Standing:
    def __init__(
        self,
        name: str,
        lane: Lane,
        config: ServiceConfig,
        status: TrafficStatus,
        accepted: Set[str],
        by: Sequence[GroupField],
        max_groups: int,
        sitting: Sitting,
    ) -> None:
        assert lane.watch.last is not None
        self.name = name
        self.lane = lane
        self.status = status
        self.build = lane.watch.last.build
        self.sitting = sitting
        self.decided = False
        self.noise = ""  # what the latest verdict said of it
        self.trouble: str | None = None  # why it cannot be replayed on any more
        self.has_differed = False
        self.is_mixed = False  # its replays are of two prompts or models, so none may be resumed
        self.differing = Differing(config.data_dir)
        self._config = config
        self._accepts, self._accepted = accepted, read_accepts(accepted).keys()
        self._tally = EvidenceTally(config, status)
        self._groups = [GroupTally(each, max_groups, self._accepted) for each in by]
        self._scrubber = Scrubber(redactor_of(config), config.mirror.max_body)
        self._sightings = Sightings(redactor_of(config))
        self._skipped: Counter[str] = Counter()
        self._ours, self._reference = _Measures(), _Measures()
        self._keyed_by: Counter[str] = Counter()
        self._reads: Counter[str] = Counter()  # by source
        self._span: tuple[float, float] | None = None
        self._next_check = 0.0
        self._code: Facts = {}
        self._prompts = PromptWatch()

    @property
    def is_active(self) -> bool:
        return not self.decided and self.trouble is None

    def add(self, mirrored: Mirrored, weighed: Weighed) -> None:
        run, comparison = weighed.candidate, weighed.evidence.comparison
        if run.build != self.build or run.version != self.status.candidate:
            self.trouble = f"it changed to {run.version}, build {run.build}, during the backtest"
            return
        # The window may span many of the primary's processes, which is no news.
        seen = sighting_of(mirrored, replace(weighed.reference, process=None), run)
        if seen and self._prompts.see(seen) == "changed":
            self.is_mixed = True
            self.trouble = (
                "a new process of it asks another model, or has another prompt, than earlier "
                "replays did: run the backtest again with --fresh"
            )
            return
        self._code |= weighed.code
        pair = Pair(weighed.reference.version, run.version, run.build, "", 0)
        stored = partial(self._scrubber.stored, comparison, mirrored, pair)
        self.differing.add(comparison, stored)
        self.sitting.offer(weighed.evidence, stored)
        self._tally.add(weighed.evidence)
        self._sightings.add(weighed.reference, run, weighed.control)
        self.has_differed |= differs(comparison.candidate_diff, self._accepted)
        self._keyed_by[keyed_by(mirrored)] += 1
        self._ours.add(as_if_live(run, weighed.reference)[0])
        self._reference.add(weighed.reference)
        first, last = self._span or (mirrored.at, mirrored.at)
        self._span = min(first, mirrored.at), max(last, mirrored.at)
        for group in self._groups:
            group.add(mirrored.request, comparison)
        for call in run.calls:
            policy = weighed.envelope.tools.get(call.tool)
            is_read = agreed_kind(call.kind, policy.kind if policy else None) != "write"
            if is_read and not (call.handoff or call.delegated or call.saves):
                self._reads[call.source] += 1

    def skip(self, reason: str) -> None:
        self._skipped[reason] += 1

    def end_conversation(self, may_decide: bool) -> None:
        self._tally.close_conversations()
        self.sitting.end_conversations()
        self.differing.end_conversation()
        if may_decide and self.status.compared >= self._next_check:
            self._next_check = self.status.compared * _RECHECK_GROWTH
            verdict = self.verdict()
            self.decided, self.noise = verdict.verdict != "wait", verdict.noise

    def verdict(self) -> Verdict:
        with self._as_it_stands():
            return self._tally.verdict(self._accepts)

    def evidence(self) -> SentEvidence:
        """For a hub, which decides again as people label."""
        tally, fields = self._tally, {*Policy.model_fields}
        policy = self._config.model_dump(mode="json", include=fields, exclude_unset=True)
        with self._as_it_stands():
            tally.verdict()  # it puts the hold on answers into the status
            status = replace(self.status)
        findings = without_details(list(tally.totals.values()))
        judge = self.sitting.judge
        return SentEvidence({**tally.counts}, findings, [*self._accepts], status, policy, judge)

    @contextlib.contextmanager
    def _as_it_stands(self) -> Iterator[None]:
        status = self.status
        status.opinions = self.sitting.opinions()
        note_skips(status, self._skipped)
        status.seconds_observed = self._span[1] - self._span[0] if self._span else 0.0
        holds = [*filter(None, [self.trouble])]
        if self._skipped and not status.compared:
            reason = max(self._skipped, key=self._skipped.__getitem__)
            holds.append(f"requests were skipped as {reason}: {explain_skip(reason)}")
        lasting = status.problems, status.review, status.rests_on, status.unseen
        status.problems = [*holds, *status.problems]
        status.review = [*stray_writes(self.lane.watch.last), *status.review]
        status.rests_on, status.unseen = [*status.rests_on], [*status.unseen]
        CodeChanges(self._code).add_to(status)
        try:
            yield
        finally:
            status.problems, status.review, status.rests_on, status.unseen = lasting

    def result(self, spent: Spent, stopped: str | None) -> CandidateResult:
        totals, counts = self._tally.totals.values(), self._tally.counts
        verdict = self.verdict()
        verdict.notes += filter(None, [counted_by(self._keyed_by)])
        if stopped and verdict.verdict == "wait":
            verdict.waiting_for.insert(0, stopped)
            verdict.reason = stopped
            if not verdict.held:
                verdict.next_step = "Run the backtest again, on more traffic or with more to spend"
        return CandidateResult(
            self.name,
            self.build,
            verdict,
            without_details(rank(totals, self._accepted, counts)),
            suggestions(totals, self._config, counts),
            self._ours.averages(),
            self._reference.averages(),
            spent,
            self._reads["live"] + self._reads["tape"],
            self._reads["live"],
            dict(self._skipped),
            [result for group in self._groups for result in group.results(counts)],
            self._sightings.result(),
            settled=Settled.of(self._accepts, counts, self.status.compared, self._tally.answers),
        )
