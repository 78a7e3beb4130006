"""Replays on one agent through the door, with retries, and adds up what they cost."""

import time
from typing import Protocol

import structlog

from shadow_core.answers import read_response
from shadow_core.capture import Captured
from shadow_core.replay import Envelope, Replayed
from shadow_core.run import Run, RunError
from shadow_core.stand_ins import StandIns, as_on_tape
from shadow_core.traffic import Request, Response
from shadow_store.config import ServiceConfig
from shadow_store.status import Spend
from shadow_worker.door import Door, Refused
from shadow_worker.prices import price
from shadow_worker.reuse import ReuseWatch
from shadow_worker.targets import Interrupted, NotReady, Target

log = structlog.get_logger()


class KeptRuns(Protocol):
    """Runs that were paid for already. `trial` tells apart the replays of one capture."""

    def get(self, capture: Captured, envelope: Envelope, trial: int) -> Run | None: ...

    def put(self, capture: Captured, envelope: Envelope, trial: int, run: Run) -> None: ...

    def forget_earlier(self, envelope: Envelope, trial: int) -> None:
        """Forget the run if it was kept before this backtest began."""


class Lane:
    """A candidate or the control. It adds itself to `door`."""

    def __init__(self, side: str, target: Target, config: ServiceConfig, door: Door) -> None:
        self.side = side
        self.watch = door.add(side, target)
        self.kept: KeptRuns | None = None
        self.reuse = ReuseWatch()
        self.refuses_thinking: tuple[str, str] | None = None  # the version and build that do
        self.replays = 0  # that were paid for, like the two below
        self.tokens = 0
        self.cost = 0.0
        self._door = door
        self._config = config

    async def run(
        self,
        capture: Captured,
        envelope: Envelope,
        patience: float,
        spend: Spend,
        trial: int = 0,
        afresh: bool = False,
    ) -> Run | None:
        """None if the agent was not ready within `patience` seconds. Raises Skip or Refused.

        With `afresh`, a run that an earlier backtest kept will not do.
        """
        if self.kept and afresh:
            self.kept.forget_earlier(envelope, trial)
        if self.kept and (run := self.kept.get(capture, envelope, trial)):
            self._door.check_after(self.side, envelope, run)
            return run
        try:
            run = await self._replay(capture, envelope, patience, spend)
        except Refused as refused:
            if refused.run:
                self._count(refused.run)
            raise
        if run:
            self._count(run)
            if self.kept:
                self.kept.put(capture, envelope, trial, run)
        return run

    def _count(self, run: Run) -> None:
        paid = [turn for turn in run.turns if not turn.reused]
        self.replays += 1
        self.tokens += sum(turn.tokens or 0 for turn in paid)
        self.cost += sum(turn.cost or 0.0 for turn in paid)

    async def _replay(
        self, capture: Captured, envelope: Envelope, patience: float, spend: Spend
    ) -> Run | None:
        side, watch, attempts = self.side, self.watch, 0
        give_up = time.monotonic() + patience
        while await watch.ready_by(give_up):
            try:
                replayed = await self._door.replay(side, envelope, spend)
            except NotReady:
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
                sent = replayed.response
                replayed = _with_stand_ins(replayed, capture, self._config)
                replayed.run.response = sent if envelope.keep_memory else None
                complete(replayed.run, replayed.response, self._config)
                return replayed.run
        return None


def _with_stand_ins(replayed: Replayed, capture: Captured, config: ServiceConfig) -> Replayed:
    """A secret that the shadow made itself, such as a login's token, equals the primary's."""
    if capture.primary.stand_ins and (own := as_on_tape(capture.primary, replayed.run)):
        replayed = Replayed(
            own.run(replayed.run), replayed.response and own.message(replayed.response)
        )
    request, keep = capture.mirrored.request, config.mirror.kept_names
    if not replayed.response or not StandIns(Request("", ""), replayed.response, keep):
        return replayed
    ours = StandIns(request, replayed.response, keep)
    ours.follow(StandIns(request, capture.mirrored.response, keep), replayed.run)
    return Replayed(ours.run(replayed.run), ours.message(replayed.response))


def fails_unlike(run: Run, reference: Run) -> bool:
    """Whether the run failed, and not just as the reference did."""
    return any(_failure(run)) and _failure(run) != _failure(reference)


def _failure(run: Run) -> tuple[str | None, int | None, bool]:
    # An app may catch its model's error, and answer 200.
    model_failed = bool(run.turns) and run.turns[-1].error not in (None, "unfinished")
    if (run.status or 0) >= 400:
        return None, run.status, model_failed
    return run.error.kind if run.error else None, None, model_failed


def complete(run: Run, response: Response | None, config: ServiceConfig) -> None:
    """Add to a run what only its response and the price list can tell."""
    read_response(run, response, config.worker.answer, config.mirror.max_body)
    price(run)
