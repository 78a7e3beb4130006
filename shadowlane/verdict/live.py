"""The live verdict: the stored evidence, and the state of the pipeline, put before the gate."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from diffing import (
    Finding,
    FindingTotal,
    Suggestion,
    TrafficStatus,
    Verdict,
    decide,
    rank,
    suggestions,
)
from shadow_store.backlog import Ledger
from shadow_store.evidence import PairEvidence
from shadow_store.skips import against_coverage, explain_skip
from shadow_store.status import Pair, State, pair_of
from shadow_worker.tool_kinds import write_tools
from shadowlane.config import Config, Store
from shadowlane.features import parts

_NO_PAIR = Pair("", "", "", "", 0)


@dataclass
class Assessment:
    verdict: Verdict
    evidence: PairEvidence  # empty until a worker has seen both versions
    current: bool  # whether this is the pair being shadowed now
    findings: list[FindingTotal]  # the candidate's, ranked
    suggestions: list[Suggestion]
    state: State
    ledger: Ledger

    @property
    def pair_id(self) -> str | None:
        return None if self.evidence.pair is _NO_PAIR else self.evidence.pair.id


def current_pair(config: Config, state: State) -> Pair | None:
    candidate = state.agents.get("candidate")
    if candidate is None or candidate.handshake is None or state.primary_version is None:
        return None
    return pair_of(config, state.primary_version, candidate.handshake, state.epoch)


async def assess(
    store: Store, pair_id: str | None = None, candidate: str | None = None
) -> Assessment:
    """Of the current pair, or an earlier one. With `candidate`, any other version's is `wait`."""
    config = store.config
    state, ledger = await store.status.read(), await store.backlog.ledger()
    pair = current_pair(config, state)
    current = pair_id is None or (pair is not None and pair.id == pair_id)
    wanted = pair_id or (pair.id if pair else None)
    evidence = await store.evidence.read(wanted) if wanted else None
    evidence = evidence or PairEvidence(pair if pair and current else _NO_PAIR)
    problems = []
    if candidate is not None and candidate != evidence.pair.candidate:
        if shadowed := evidence.pair.candidate:
            problems.append(f"the candidate being shadowed is {shadowed}, not {candidate}")
        evidence = PairEvidence(_NO_PAIR)
    seen = _traffic_status(config, state, evidence)
    seen.candidate = candidate or seen.candidate
    if current:
        problems += _pipeline_problems(config, state, evidence)
        for part in parts("holds"):
            problems += await part.reasons(store, state, evidence.pair)
        seen.oldest_pending_seconds = ledger.oldest_pending_seconds
        seen.seconds_since_compared = evidence.last_at and time.time() - evidence.last_at
    else:
        problems.append("these versions are no longer being shadowed")
    seen.problems = [*problems, *_evidence_problems(config, seen, evidence)]
    totals = [
        FindingTotal(Finding.from_json(row.record), row.candidate, row.control, row.examples)
        for row in evidence.findings
    ]
    accepted = evidence.accepted.keys()
    return Assessment(
        decide(evidence.counts, totals, accepted, seen, config),
        evidence,
        current,
        rank(totals, accepted, evidence.counts),
        suggestions(totals, config, evidence.counts),
        state,
        ledger,
    )


def _traffic_status(config: Config, state: State, evidence: PairEvidence) -> TrafficStatus:
    span = (evidence.last_at or 0) - (evidence.first_at or 0)
    return TrafficStatus(
        evidence.pair.primary,
        evidence.pair.candidate,
        has_control="control" in config.sides,
        write_tools=write_tools(config, state.handshakes),
        compared=evidence.compared,
        sampled=evidence.compared + sum(against_coverage(evidence.skipped).values()),
        tainted=int(evidence.sums.get("tainted", 0)),
        control_errors=int(evidence.sums.get("control_errors", 0)),
        seconds_observed=span,
    )


def _pipeline_problems(config: Config, state: State, evidence: PairEvidence) -> Iterator[str]:
    if not state.workers:
        yield "no worker is running"
        return
    if config.candidate is None:
        yield "the config has no candidate, so traffic is only captured"
    for side in ("candidate", "control", "primary"):
        status = state.agents.get(side)
        # The primary's handshake only explains a lack of runs: workers may have no route to it.
        if status and status.problem and (side != "primary" or not evidence.compared):
            yield status.problem
    candidate = state.agents.get("candidate")
    if candidate and candidate.handshake and candidate.handshake.counters.get("writes_after_a_run"):
        yield (
            "the candidate attempted writes after their runs had ended, so they are in no "
            "comparison: wrap that work in dryrun.hold()"
        )
    control = state.agents.get("control")
    primary = state.primary_version
    if control and control.handshake and primary and control.handshake.version != primary:
        yield f"the control is {control.handshake.version}, not the primary's version, {primary}"
    if state.rules not in (None, config.rules_digest):
        yield "the workers and this process have different diff rules: give them one config"
    if state.paused:
        yield "shadowing is paused: run `shadowlane resume`"
    budget = config.worker.tokens_per_day
    if budget is not None and state.tokens_today >= budget:
        yield f"today's budget of {budget:,} tokens is spent (worker.tokens_per_day)"


def _evidence_problems(
    config: Config, seen: TrafficStatus, evidence: PairEvidence
) -> Iterator[str]:
    missed = against_coverage(evidence.skipped)
    if missed and seen.compared < config.gate.min_coverage * seen.sampled:
        reason = max(missed, key=missed.__getitem__)
        yield (
            f"{missed[reason]:,} of {seen.sampled:,} sampled requests were skipped as {reason}: "
            f"{explain_skip(reason)}"
        )
    if evidence.unlisted_write_findings:
        yield "there are more findings on writes than retention.max_findings lets anyone review"
