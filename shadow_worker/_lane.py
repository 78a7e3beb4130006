"""Replays on one agent."""

import time
from typing import Protocol

import structlog

from shadow_core.answers import read_response
from shadow_core.capture import Captured
from shadow_core.replay import Envelope, Handshake
from shadow_core.run import Run, RunError
from shadow_core.traffic import Response
from shadow_store.config import ServiceConfig
from shadow_store.status import Spend
from shadow_worker._watch import Watch
from shadow_worker.prices import price
from shadow_worker.recordings import add_spend
from shadow_worker.reuse import ReuseWatch
from shadow_worker.targets import Interrupted, NotReady, Target, missing_wall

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
        self.reuse = ReuseWatch(config.worker)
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
            self.cost += sum(turn.cost or 0.0 for turn in run.turns if not turn.reused)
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


def complete(run: Run, response: Response | None, config: ServiceConfig) -> None:
    """Add to a run what only its response and the price list can tell."""
    read_response(run, response, config.worker.answer, config.mirror.max_body)
    price(run)
