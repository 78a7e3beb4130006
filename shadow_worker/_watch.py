"""Keeps track of whether each agent may be replayed on."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from shadow_core.replay import Handshake
from shadow_store.status import AgentStatus
from shadow_worker.lifecycle import sleep_unless
from shadow_worker.targets import NotReady

log = structlog.get_logger()


class Watch:
    """One agent's latest handshake. Any doubt stops replays until the next one succeeds."""

    def __init__(
        self, side: str, handshake: Callable[[], Awaitable[Handshake]], logs: bool
    ) -> None:
        """`logs` is off in a command, which reports problems itself."""
        self.side = side
        self.ready = asyncio.Event()
        self.last: Handshake | None = None
        self.problem: str | None = None
        self.unready_since = time.monotonic()
        self._handshake = handshake
        self._logs = logs

    async def refresh(self) -> None:
        try:
            self.last = await self._handshake()
        except NotReady as error:
            self.stop(error)
            return
        if self._logs and not self.ready.is_set():
            log.info("agent_ready", side=self.side, version=self.last.version)
        self.problem = None
        self.ready.set()

    async def ready_by(self, deadline: float) -> bool:
        # A loop, since another replay may stop it again before this one has woken.
        while not self.ready.is_set() and (left := deadline - time.monotonic()) > 0:
            await sleep_unless(self.ready, left)
        return self.ready.is_set()

    def stop(self, error: NotReady) -> None:
        if self.ready.is_set():
            self.unready_since = time.monotonic()
        if self._logs and str(error) != self.problem:
            log.warning("agent_not_ready", side=self.side, problem=str(error))
        self.problem = str(error)
        self.ready.clear()

    def status(self) -> AgentStatus | None:
        """None until the first handshake has ended one way or the other."""
        if self.last is None and self.problem is None:
            return None
        return AgentStatus(time.time(), self.last, self.problem)
