"""Replays one capture and weighs the runs. The worker and backtests share it; it needs no Redis."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import structlog

from diffing import RUNAWAY, CaptureEvidence
from shadow_core.answers import read_response
from shadow_core.capture import Captured
from shadow_core.replay import Envelope, Handshake, ToolPolicy
from shadow_core.run import Run, RunError
from shadow_core.traffic import Response
from shadow_store.config import ServiceConfig
from shadow_store.status import Spend
from shadow_store.uncovered import uncovered_in
from shadow_worker._comparing import live_evidence
from shadow_worker._uncovered_watch import UncoveredWatch
from shadow_worker._watch import Watch
from shadow_worker.prices import price
from shadow_worker.recordings import add_spend
from shadow_worker.targets import Interrupted, NotReady, Skip, Target, missing_wall
from shadow_worker.tool_kinds import policies_with_writes

log = structlog.get_logger()


class KeptRuns(Protocol):
    """Runs that were paid for already. `trial` tells apart the replays of one capture."""

    def get(self, capture: Captured, envelope: Envelope, trial: int) -> Run | None: ...

    def put(self, capture: Captured, envelope: Envelope, trial: int, run: Run) -> None: ...


class Lane:
    """A candidate or the control. Its owner calls `watch.refresh` every so often."""

    def __init__(self, side: str, target: Target, config: ServiceConfig) -> None:
        self.side = side
        self.watch = Watch(side, self._handshake)
        self.kept: KeptRuns | None = None
        self.replays = 0  # that were paid for, like the two below
        self.tokens = 0
        self.cost = 0.0
        self._target = target
        self._config = config

    async def _handshake(self) -> Handshake:
        handshake = await self._target.handshake()
        if problem := missing_wall(self._config, self.side, handshake):
            raise NotReady(problem)
        return handshake

    async def run(
        self, capture: Captured, envelope: Envelope, patience: float, spend: Spend, trial: int = 0
    ) -> Run | None:
        """None if the agent was not ready within `patience` seconds. Raises Skip."""
        if self.kept and (run := self.kept.get(capture, envelope, trial)):
            return run
        if run := await self._replay(envelope, patience):
            self.replays += 1
            self.tokens += add_spend(spend, self.side, run)
            self.cost += sum(turn.cost or 0.0 for turn in run.turns)
            if self.kept:
                self.kept.put(capture, envelope, trial, run)
        return run

    async def _replay(self, envelope: Envelope, patience: float) -> Run | None:
        side, watch, attempts = self.side, self.watch, 0
        give_up = time.monotonic() + patience
        while await watch.ready_by(give_up):
            try:
                replayed = await self._target.replay(envelope)
            except NotReady as error:
                watch.stop(error)
                if time.monotonic() > give_up:
                    return None
            except Interrupted as error:
                attempts += 1
                log.warning("replay_interrupted", run_id=envelope.id, side=side, error=str(error))
                if attempts >= self._config.worker.max_attempts:
                    # Skipping it would hide a version that dies on a few requests.
                    assert watch.last is not None
                    crash = RunError("crash", str(error))
                    return Run(envelope.id, watch.last.version, watch.last.build, error=crash)
                watch.stop(NotReady(f"a replay on the {side} broke off: {error}"))
            else:
                complete(replayed.run, replayed.response, self._config)
                return replayed.run
        return None


@dataclass
class Weighed:
    """One candidate's run of a capture, set against the reference and the control."""

    envelope: Envelope
    reference: Run  # the primary's run, or the control's where it stands in for an earlier primary
    candidate: Run
    control: Run | None
    evidence: CaptureEvidence


class ReplayStep:
    def __init__(self, config: ServiceConfig, control: Lane | None, watches: Sequence[Watch]):
        """`watches` are of every version, since a tool that one calls a write is one for all."""
        self._config = config
        self._control = control
        self.uncovered = UncoveredWatch()
        self._watches = watches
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
        """A result for each candidate. They all share the control's replay.

        `control_is_reference` is for a capture of an earlier primary. The control's run then takes
        the primary's place, and a second one measures the noise unless `measure_noise` is off.
        """
        # An earlier primary's uncovered tool may have been declared since. Its tape still lacks it.
        names = capture.primary.uncovered
        if not (control_is_reference and self._are_declared(names)):
            self.note_uncovered("primary", capture.primary)
        if (names and uncovered_in(capture.primary, "primary", self._tool_policies())) or all(
            self.uncovered.stopping(lane.side) for lane in candidates
        ):
            return [Skip("uncovered_tool") for _ in candidates]
        if is_cut_short(capture.primary):
            return [Skip("primary_run_cut_short") for _ in candidates]
        envelope = self.envelope(capture)
        if len(capture.primary.turns) > envelope.max_turns:
            return [Skip("too_many_turns") for _ in candidates]
        baseline = asyncio.create_task(
            self._baseline(capture, envelope, spend, control_is_reference, measure_noise)
        )

        async def weigh_one(lane: Lane) -> Weighed | Skip:
            try:
                self.uncovered.check(lane.side)
                run = await lane.run(capture, envelope, patience, spend)
                if run is None:
                    raise Skip("too_old")
                self.note_uncovered(lane.side, run)
                reference, control = await baseline
                self.uncovered.check(lane.side)
                if control_is_reference and reference.error:
                    raise Skip("no_reference")
                control = control and replace(control)  # weighing may mark it as failed
                evidence = live_evidence(reference, run, control, self._config, capture.mirrored)
            except Skip as skip:
                return skip
            return Weighed(envelope, reference, run, control, evidence)

        try:
            if len(candidates) == 1:  # spares the worker a task for each request
                return [await weigh_one(candidates[0])]
            return await asyncio.gather(*map(weigh_one, candidates))
        finally:
            baseline.cancel()

    def note_uncovered(self, side: str, run: Run) -> None:
        if run.uncovered:
            self.uncovered.note(side, run, self._tool_policies())

    def _are_declared(self, tools: list[str]) -> bool:
        return all(watch.last and watch.last.tools.keys() >= {*tools} for watch in self._watches)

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
        )

    def _max_turns(self, primary: Run) -> int:
        """The default cap is against loops, and must not stop a run as long as the primary's."""
        worker = self._config.worker
        if "max_turns" in worker.model_fields_set:
            return worker.max_turns
        return max(worker.max_turns, RUNAWAY * len(primary.turns))

    def _tool_policies(self) -> dict[str, ToolPolicy]:
        handshakes = [watch.last for watch in self._watches if watch.last]
        if handshakes != self._handshakes:
            self._handshakes = handshakes
            self._tools = policies_with_writes(self._config, handshakes)
        return self._tools

    async def _baseline(
        self, capture: Captured, envelope: Envelope, spend: Spend, stands_in: bool, noise: bool
    ) -> tuple[Run, Run | None]:
        """The run that candidates are compared with, and the one that shows the noise."""
        reference, trial = capture.primary, 0
        if self._control is None:
            return reference, None
        if stands_in:
            reference, trial = await self._control_run(capture, envelope, spend, 0), 1
            if reference.error or not noise:
                return reference, None
        control = await self._control_run(capture, envelope, spend, trial)
        unusable = control.error and control.error.kind == "unusable"
        agent = self._config.control
        is_same = control.version == reference.version
        if not (unusable or is_same or (agent and agent.stands_for(reference, control))):
            control.error = RunError(
                "unusable", f"it is {control.version}, not {reference.version}"
            )
        return reference, control

    async def _control_run(
        self, capture: Captured, envelope: Envelope, spend: Spend, trial: int
    ) -> Run:
        """A control in trouble gives an unusable run, since it may never hold up a `fail`."""
        assert self._control is not None
        watch, wait = self._control.watch, self._config.worker.control_wait
        away = 0 if watch.ready.is_set() else time.monotonic() - watch.unready_since
        try:
            run = await self._control.run(capture, envelope, wait - away, spend, trial)
        except Skip as skip:
            run, problem = None, skip.reason
        else:
            problem = watch.problem or "it did not answer the handshake"
        if run:
            self.note_uncovered("control", run)
        return run or Run(envelope.id, mode="shadow", error=RunError("unusable", problem))


def is_cut_short(primary: Run) -> bool:
    """Past a recording limit, so that writes may be missing."""
    return bool({"max_calls", "max_run_bytes"} & set(primary.limits_hit))


def complete(run: Run, response: Response | None, config: ServiceConfig) -> None:
    """Add to a run what only its response and the price list can tell."""
    read_response(run, response, config.worker.answer, config.mirror.max_body)
    price(run)
