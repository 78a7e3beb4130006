"""Replays the request that paused, and then the resuming one from where that replay ended.

The pause is replayed again each time. So no shadow's state is stored, and it does not matter
whether, when or on which build that request was compared.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from shadow_core.capture import Captured
from shadow_core.replay import Envelope, ToolPolicy
from shadow_core.run import AskedCall, Call, Run
from shadow_store.config import ServiceConfig
from shadow_store.status import Spend
from shadow_worker._lane import Lane
from shadow_worker.pauses._marks import proposals, unanswered
from shadow_worker.pauses._requests import Copies, swapped
from shadow_worker.reuse import can_offer, offering, reused_turns
from shadow_worker.targets import Skip

NO_OWN_PAUSE, PAUSE_MISSING = "no_own_pause", "pause_missing"


@dataclass
class _Paused:
    run: Run
    copies: Copies


class OwnPauses:
    """Of one candidate and its control. `chain` leads up to the resuming request, oldest first."""

    def __init__(
        self,
        config: ServiceConfig,
        candidate: Lane,
        chain: Sequence[Captured],
        envelope_of: Callable[[Captured], Envelope],
    ) -> None:
        self.lacking: str | None = None  # why some side had nothing to resume
        self._config, self._candidate = config, candidate
        self._chain, self._envelope_of = chain, envelope_of
        self._reused: dict[int, list[int]] = {}  # by place in the chain: the candidate's turns

    async def run(
        self,
        lane: Lane,
        capture: Captured,
        envelope: Envelope,
        patience: float,
        spend: Spend,
        trial: int,
        afresh: bool = False,
    ) -> Run | None:
        """Like `Lane.run`."""
        paused = None
        for place, pause in enumerate(self._chain):
            sent = _after(paused, self._to_pause(lane, place, envelope))
            if (run := await lane.run(pause, sent, patience, spend, trial)) is None:
                return None
            if lane is self._candidate:
                self._reused[place] = reused_turns(run)
            if why := _why_not_resumable(pause.primary, run, envelope.tools):
                self.lacking = self.lacking or why
                raise Skip(why)
            ids, limit = _own_ids(pause.primary, run, envelope.tools), envelope.max_response_bytes
            copies = Copies(pause.mirrored.response, run.response, ids, limit)
            copies.ids = (paused.copies.ids if paused else {}) | copies.ids
            paused = _Paused(run, copies)
        assert paused is not None
        run = await lane.run(capture, _after(paused, envelope), patience, spend, trial, afresh)
        return run and _as_compared(run, paused.copies.ids)

    def _to_pause(self, lane: Lane, place: int, resuming: Envelope) -> Envelope:
        """The control reuses just the turns that the candidate did, as in any replay."""
        pause = self._chain[place]
        sent = replace(
            self._envelope_of(pause),
            without_thinking=resuming.without_thinking,
            keep_memory=True,
        )
        if lane is not self._candidate:
            return offering(sent, pause.primary, self._config.worker, self._reused.get(place, []))
        may_reuse = resuming.reuse and can_offer(pause.primary)
        return offering(sent, pause.primary, self._config.worker, None if may_reuse else [])


def _after(paused: _Paused | None, envelope: Envelope) -> Envelope:
    if paused is None:
        return envelope
    request = paused.copies.request(envelope.request)
    return replace(envelope, request=request, memory=paused.run.memory, keep_memory=True)


def _why_not_resumable(primary: Run, own: Run, tools: Mapping[str, ToolPolicy]) -> str | None:
    waiting = proposals(own, tools)
    if own.error or not (waiting or own.pauses):
        return NO_OWN_PAUSE
    # The person's decisions would not fit, or the SDK cannot hand over what it saved.
    if len(waiting) != len(proposals(primary, tools)) or own.memory is None:
        return PAUSE_MISSING
    return None


def _own_ids(primary: Run, own: Run, tools: Mapping[str, ToolPolicy]) -> dict[str, str]:
    """The decision on each of the primary's calls goes to the most similar one."""

    def likeness(theirs: AskedCall, ours: AskedCall) -> int:
        names = theirs.tool, *tools.get(theirs.tool, ToolPolicy()).aliases
        return 2 * (ours.tool in names) + int(ours.arguments == theirs.arguments)

    asks, own_asks = unanswered(primary), unanswered(own)
    pairs = [(theirs, ours) for theirs in asks for ours in own_asks]
    ids = dict(zip(primary.pauses, own.pauses, strict=False))
    for theirs, ours in sorted(pairs, key=lambda pair: -likeness(*pair)):
        if theirs.id and ours.id and theirs.id not in ids and ours.id not in ids.values():
            ids[theirs.id] = ours.id
    return ids


def _as_compared(run: Run, ids: Mapping[str, str]) -> Run:
    """Its history is its own on purpose, and so is the id under which it keeps that.

    A write's arguments stay as they are, since an id there may be a wrong target.
    """
    back = {ours: theirs for theirs, ours in ids.items()}

    def addressed(call: Call) -> Call:
        if call.kind != "state" or not isinstance(call.arguments, dict):
            return call
        given = call.arguments.items()
        return replace(
            call, arguments={k: swapped(v, back) if isinstance(v, str) else v for k, v in given}
        )

    return replace(run, calls=[*map(addressed, run.calls)], opening=None, own_pause=True)
