"""Replays one capture and weighs the runs. The worker and backtests share it; it needs no Redis."""

import asyncio
import functools
from collections.abc import Sequence
from dataclasses import replace

from diffing import RUNAWAY
from shadow_core.capture import Captured
from shadow_core.replay import Envelope, Handshake, ToolPolicy
from shadow_core.run import Run
from shadow_store.config import ServiceConfig
from shadow_store.status import Spend
from shadow_store.uncovered import uncovered_in
from shadow_worker._baseline import Baseline
from shadow_worker._code_step import CodeStep, run_for_real
from shadow_worker._comparing import live_evidence
from shadow_worker._lane import KeptRuns, Lane, complete, fails_unlike
from shadow_worker._refused_reads import is_spoilt_by_a_stand_in
from shadow_worker._trials import Trials, Weighed
from shadow_worker.door import Door, Refused
from shadow_worker.pauses import OwnPauses, PauseIndex, Pauses, Resuming
from shadow_worker.targets import Skip
from shadow_worker.thinking import without_thinking_if_refused
from shadow_worker.tool_kinds import with_writes

__all__ = [
    "KeptRuns",
    "Lane",
    "ReplayStep",
    "Weighed",
    "complete",
    "fails_unlike",
    "is_cut_short",
    "live_evidence",
]


class ReplayStep:
    def __init__(
        self, config: ServiceConfig, control: Lane | None, door: Door, pauses: Pauses | None = None
    ):
        self._config = config
        self._control = control
        self._door = door
        self._code = CodeStep(config, control, door)
        self._resuming = Resuming(config, pauses or PauseIndex(lambda _: None), self.envelope)
        self._handshakes: list[Handshake] = []
        self._tools = config.tool_policies()

    async def weigh(
        self,
        capture: Captured,
        candidates: Sequence[Lane],
        patience: float,
        spend: Spend,
        *,
        control_is_reference: bool = False,
        measure_noise: bool = True,
    ) -> list[Weighed | Skip]:
        """A result for each candidate. Those that reuse the same turns share the control's replay.

        `control_is_reference` is for a capture of an earlier primary. The control's run then takes
        the primary's place, and a second one measures the noise unless `measure_noise` is off.
        """
        # An earlier primary's uncovered tool may have been declared since. Its tape still lacks it.
        unseen = uncovered_in(capture.primary, "primary", self._tool_policies())
        names = [each.tool for each in unseen]
        if not (names and control_is_reference and self._are_declared(names)):
            self.note_primary(capture.primary)
        if names:
            return [Skip("uncovered_tool") for _ in candidates]
        if self._door.unlisted(capture.primary):
            return [Skip("unlisted_model") for _ in candidates]
        if is_cut_short(capture.primary):
            return [Skip("primary_run_cut_short") for _ in candidates]
        envelope = self.envelope(capture)
        if len(capture.primary.turns) > envelope.max_turns:
            return [Skip("too_many_turns") for _ in candidates]
        config = self._config
        # By the reads that run for real, whether earlier thinking is dropped, and the pauses.
        baselines: dict[tuple[frozenset[str], bool, OwnPauses | None], Baseline] = {}

        async def attempt(
            lane: Lane, reads: frozenset[str], own: OwnPauses | None, drops: bool
        ) -> Weighed:
            if (key := (reads, drops, own)) not in baselines:
                sent = replace(run_for_real(envelope, reads), without_thinking=drops)
                roles = control_is_reference, measure_noise
                baselines[key] = Baseline(config, self._control, capture, sent, spend, *roles, own)
            return await Trials(config, lane, baselines[key], patience).weigh()

        async def replay(lane: Lane, reads: frozenset[str]) -> Weighed:
            async def from_pause(own: OwnPauses | None) -> Weighed:
                both = functools.partial(attempt, lane, reads, own)
                return await without_thinking_if_refused(lane, both, lambda each: each.candidate)

            if config.kind != "agent":
                return await from_pause(None)
            return await self._resuming.weigh(capture, lane, from_pause)

        async def weigh_one(lane: Lane) -> Weighed | Skip:
            try:
                self._door.check_before(lane.side)  # or the control would be replayed in vain
                primary = None if control_is_reference else capture.primary
                reads = self._code.changed_reads(lane, primary, envelope)
                weighed = await replay(lane, reads)
                if reads and is_spoilt_by_a_stand_in(weighed):  # so their code stays untested
                    weighed = await replay(lane, reads := frozenset())
                facts = await self._code.facts(lane, weighed)
                if reads and self._code.needs_the_tape(capture.primary, weighed, reads):
                    weighed = await replay(lane, frozenset())
                if is_spoilt_by_a_stand_in(weighed):
                    return Skip("stand_in_refused")
                weighed.code = facts
                return weighed
            except Refused as refused:
                return Skip(refused.reason)
            except Skip as skip:
                return skip

        try:
            if len(candidates) == 1:  # spares the worker a task for each request
                return [await weigh_one(candidates[0])]
            return await asyncio.gather(*map(weigh_one, candidates))
        finally:
            for baseline in baselines.values():
                baseline.cancel()

    def note_primary(self, run: Run) -> None:
        self._door.note("primary", run, self._tool_policies())

    def preview(self, primary: Run) -> None:
        """Learn which tools wait for the client, before a candidate is the first to ask for one."""
        if not uncovered_in(primary, "primary", self._tool_policies()):
            self.note_primary(primary)

    def _are_declared(self, tools: list[str]) -> bool:
        watches = self._door.watches.values()
        return all(watch.last and watch.last.tools.keys() >= {*tools} for watch in watches)

    def envelope(self, capture: Captured) -> Envelope:
        return Envelope(
            capture.mirrored.id,
            capture.mirrored.request,
            capture.primary.calls,
            self._tool_policies(),
            self._config.worker.deadline,
            self._max_turns(capture.primary),
            self._config.mirror.max_body,
            caller=capture.primary.caller,
            stand_ins=capture.primary.stand_ins,
        )

    def _max_turns(self, primary: Run) -> int:
        """The default cap is against loops, and must not stop a run as long as the primary's."""
        worker = self._config.worker
        if "max_turns" in worker.model_fields_set:
            return worker.max_turns
        return max(worker.max_turns, RUNAWAY * len(primary.turns))

    def _tool_policies(self) -> dict[str, ToolPolicy]:
        handshakes = self._door.handshakes
        if handshakes != self._handshakes:
            self._handshakes = handshakes
            self._tools = with_writes(self._config.tool_policies(), handshakes)
        return self._tools


def is_cut_short(primary: Run) -> bool:
    """Past a recording limit, so that writes may be missing."""
    return bool({"max_calls", "max_run_bytes"} & set(primary.limits_hit))
