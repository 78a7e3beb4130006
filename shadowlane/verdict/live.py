"""The live verdict: the stored evidence, and the state of the pipeline, put before the gate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from diffing import (
    COUNTS_FORMAT,
    SKIPPED,
    Finding,
    FindingTotal,
    Scope,
    Suggestion,
    TrafficStatus,
    Verdict,
    decide,
    note_answers,
    rank,
    suggestions,
)
from shadow_core.conversation_keys import counted_by
from shadow_core.replay import Handshake
from shadow_store.backlog import Ledger
from shadow_store.evidence import PairEvidence
from shadow_store.skips import against_coverage, note_skips
from shadow_store.status import Pair, State, pair_of
from shadow_store.stray_writes import stray_writes
from shadow_worker.pair_keeper import add_untested, new_process_wait
from shadow_worker.tool_kinds import write_tools
from shadowlane.config import Config, Store
from shadowlane.features import parts
from shadowlane.pacing.forecast import add_forecast
from shadowlane.verdict.standing import ENDED, NEXT_CANDIDATE, History, settle

_NO_PAIR = Pair("", "", "", "", 0, COUNTS_FORMAT)
_QUIET_HANDSHAKES = 15  # without another version, before one pair is trusted again


@dataclass
class Assessment:
    verdict: Verdict
    evidence: PairEvidence  # empty until a worker has seen both versions
    current: bool  # whether this is the pair being shadowed now
    findings: list[FindingTotal]  # the candidate's, ranked
    suggestions: list[Suggestion]
    state: State
    ledger: Ledger
    shipped: Pair | None = None  # after a handover, the pair whose candidate both sides now run

    @property
    def pair_id(self) -> str | None:
        return None if self.evidence.pair is _NO_PAIR else self.evidence.pair.id

    def scope_of(self, key: str) -> Scope | None:
        """What an accept would cover now. None if there is nothing to accept or undo."""
        evidence = self.evidence
        if listed := next((item for item in self.verdict.review if item.key == key), None):
            return Scope.read(listed.covers)
        if row := next((row for row in evidence.findings if row.key == key), None):
            return Scope.of(row.candidate / max(evidence.compared, 1), row.sizes)
        skipped = against_coverage(evidence.skipped)
        if key.startswith(SKIPPED) and (why := key.removeprefix(SKIPPED)) in skipped:
            return Scope.of(skipped[why] / max(evidence.compared + sum(skipped.values()), 1))
        return Scope() if key in evidence.accepted else None


def current_pair(config: Config, state: State) -> Pair | None:
    candidate = state.agents.get("candidate")
    if candidate is None or candidate.handshake is None or state.primary_version is None:
        return None
    pair = pair_of(config, state.primary_version, candidate.handshake, state.epoch)
    return replace(pair, counting=min(state.counting, pair.counting))


async def assess(
    store: Store,
    pair_id: str | None = None,
    candidate: str | None = None,
    shadow_only: bool = False,
) -> Assessment:
    """Of the current pair, or an earlier one. With `candidate`, any other version's is `wait`.

    `shadow_only` leaves out what became of the version, such as a rollback.
    """
    config = store.config
    state, ledger = await store.status.read(), await store.backlog.ledger()
    pair = current_pair(config, state)
    current = pair_id is None or (pair is not None and pair.id == pair_id)
    wanted = pair_id or (pair.id if pair else None)
    # Before the evidence, so that a replay which ends in between is in one of the two.
    in_flight = await store.backlog.in_flight() if current and ledger.pending else []
    evidence = await store.evidence.read(wanted) if wanted else None
    evidence = evidence or PairEvidence(pair if pair and current else _NO_PAIR)
    problems: dict[str, str] = {}  # each with what to do about it, if that is plain
    mixed = await _mixed_versions(store, evidence, ledger.now) if current else ""
    if candidate is not None and candidate != evidence.pair.candidate:
        if shadowed := evidence.pair.candidate:
            reason = f"the candidate being shadowed is {shadowed}, not {candidate}"
            problems[reason] = f"Deploy {candidate} as the candidate"
        evidence = PairEvidence(_NO_PAIR)
    seen = _traffic_status(config, state, evidence)
    seen.candidate = candidate or seen.candidate
    for heard in parts(lambda feature: feature.heard()):
        seen.opinions = await heard.opinions(store, evidence.pair.id)
    await add_untested(store, evidence.pair, seen)
    shipped = await _shipped(store, evidence) if current else None
    if shipped:
        reason = f"{shipped.candidate} has shipped, and the primary and the candidate both run it"
        problems[reason] = NEXT_CANDIDATE
    if current:
        problems |= _pipeline_problems(config, state, evidence)
        for part in parts(lambda feature: feature.holds()):
            problems |= dict.fromkeys(await part.reasons(store, state, evidence.pair), "")
        if agent := state.agents.get("candidate"):
            seen.review += stray_writes(agent.handshake)
        if doubt := await new_process_wait(store, state, evidence.pair):
            problems[doubt] = "Keep traffic flowing"
        seen.oldest_pending_seconds = ledger.oldest_pending_seconds
        seen.seconds_since_compared = evidence.counted_to and ledger.now - evidence.counted_to
        seen.overtaken = sum(place < evidence.last_place for place in in_flight)
        seen.undecidable = mixed
        if evidence.last_began:
            seen.still_open = await store.evidence.open_before(
                evidence.pair.id, evidence.last_began
            )
    else:
        problems[ENDED] = ""
    seen.problems = [*problems, *_evidence_problems(evidence)]
    seen.steps = {reason: step for reason, step in problems.items() if step}
    seen.steps[mixed] = "Finish the deploy"
    named = await store.answers.named(evidence.pair.id)
    note_answers(seen, await store.answers.read(evidence.pair.id), config, named)
    totals = [
        FindingTotal(
            Finding.from_json(row.record), row.candidate, row.control, row.examples, row.sizes
        )
        for row in evidence.findings
    ]
    accepted = evidence.accepted.keys()
    accepts = {f"{key}@{a.covers}" if a.covers else key for key, a in evidence.accepted.items()}
    seen.signatures = {key: (each.by, each.note) for key, each in evidence.accepted.items()}
    verdict = decide(evidence.counts, totals, accepts, seen, config)
    verdict.notes += filter(None, [conversations_of(evidence)])
    if evidence.pair is not _NO_PAIR and not shadow_only:
        settle(verdict, await _history(store, state, evidence.pair, current, bool(shipped)))
    if current and not (state.paused or verdict.standing):
        await add_forecast(store, verdict, evidence, ledger.now)
    return Assessment(
        verdict,
        evidence,
        current,
        rank(totals, accepted, evidence.counts),
        suggestions(totals, config, evidence.counts),
        state,
        ledger,
        shipped,
    )


async def _history(
    store: Store, state: State, pair: Pair, current: bool, is_left_by_handover: bool
) -> History:
    rollout = None
    for part in parts(lambda feature: feature.rollouts()):
        rollout = rollout or await part.rolled_out(store, pair)
    kept = [] if current else [each.pair for each in await store.evidence.pairs()]
    later = list(takewhile(lambda each: each.id != pair.id, kept))
    return History(pair, current, rollout, state.primary_version, later, is_left_by_handover)


async def _shipped(store: Store, evidence: PairEvidence) -> Pair | None:
    if not evidence.is_left_by_handover or evidence.pair is _NO_PAIR:
        return None
    earlier = (each.pair for each in await store.evidence.pairs() if each.compared)
    version = evidence.pair.primary
    return next((each for each in earlier if each.candidate == version != each.primary), None)


async def _mixed_versions(store: Store, evidence: PairEvidence, now: float) -> str:
    """After a redeploy, the version before is never seen again once the new one has been."""
    if evidence.seen_from is None:
        return ""
    pair, quiet = evidence.pair, _QUIET_HANDSHAKES * store.config.worker.handshake_every
    for other in await store.evidence.seen_after(max(evidence.seen_from, now - quiet)):
        if other.candidate != pair.candidate:
            side, names = "candidate", [pair.candidate, other.candidate]
        elif other.build != pair.build:
            side = "candidate"
            names = [f"{each.candidate} (build {each.build})" for each in (pair, other)]
        elif other.primary != pair.primary:
            side, names = "primary", [pair.primary, other.primary]
        else:
            continue
        return (
            f"two {side} versions answer at {side}.url, {' and '.join(sorted(names))}: "
            f"finish the deploy, and the verdict is back {quiet:g}s later"
        )
    return ""


def _traffic_status(config: Config, state: State, evidence: PairEvidence) -> TrafficStatus:
    status = TrafficStatus(
        evidence.pair.primary,
        evidence.pair.candidate,
        has_control="control" in config.sides,
        is_live=True,
        write_tools=write_tools(config, state.handshakes),
        compared=evidence.compared,
        tainted=int(evidence.sums.get("tainted", 0)),
        control_errors=int(evidence.sums.get("control_errors", 0)),
        control_outdated=int(evidence.sums.get("control_outdated", 0)),
        has_turns=bool(evidence.sums.get("turns|primary")),
        seconds_observed=(evidence.counted_to or 0) - (evidence.counted_from or 0),
    )
    note_skips(status, evidence.skipped)
    return status


def conversations_of(evidence: PairEvidence) -> str | None:
    """Says by which key they are counted."""
    sums = ((*name.partition("|")[::2], count) for name, count in evidence.sums.items())
    return counted_by({source: count for name, source, count in sums if name == "keyed_by"})


def _pipeline_problems(
    config: Config, state: State, evidence: PairEvidence
) -> Iterator[tuple[str, str]]:
    """Each reason to wait, and what to do about it."""
    if not state.workers:
        yield "no worker is running", "Start a worker"
        return
    if config.candidate is None:
        yield (
            "the config has no candidate, so traffic is only captured",
            "Add a candidate, or run `shadowlane backtest`",
        )
    for side in ("candidate", "control", "primary"):
        status = state.agents.get(side)
        # The primary's handshake only explains a lack of runs: workers may have no route to it.
        if status and status.problem and (side != "primary" or not evidence.compared):
            yield status.problem, f"See to the {side}: `shadowlane doctor` tries every connection"
    control = state.agents.get("control")
    primary = state.primary_version
    if config.control and control and (theirs := control.handshake) and primary:
        known = (status := state.agents.get("primary")) and status.handshake
        # Without the primary's handshake there is no build to go by, and each replay decides.
        can_tell = known or not config.control.command
        ours = known if known and known.version == primary else Handshake("live", primary, "")
        if can_tell and not config.control.stands_for(ours, theirs):
            yield (
                f"the control is {theirs.version}, not the primary's version, {primary}",
                f"Deploy {primary} as the control",
            )
    if state.rules not in (None, config.rules_digest):
        yield (
            "the workers and this process have different diff rules: give them one config",
            "Restart every role with the same config",
        )
    if state.paused:
        yield "shadowing is paused: run `shadowlane resume`", "Resume shadowing"
    budget = config.worker.tokens_per_day
    if budget is not None and state.tokens_today >= budget:
        yield (
            f"today's budget of {budget:,} tokens is spent (worker.tokens_per_day)",
            "Raise the budget, or wait for midnight UTC",
        )


def _evidence_problems(evidence: PairEvidence) -> Iterator[str]:
    if evidence.pair.counting < COUNTS_FORMAT:
        yield (
            "an earlier release counted this evidence, by rules that grant no pass: upgraded "
            "workers count afresh"
        )
    if evidence.unlisted_write_findings:
        yield "there are more findings on writes than retention.max_findings lets anyone review"
