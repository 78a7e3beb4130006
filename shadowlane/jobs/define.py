"""Defines and enqueues rq jobs: async functions of the store and a JSON payload."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from rq import Retry

from shadow_core.record import Json
from shadowlane.config import Config, Store
from shadowlane.jobs.queues import QueueName, queue

Body = Callable[..., Awaitable[None]]

_KEEP_FAILED_SECONDS = 86400


@dataclass(frozen=True)
class Job:
    name: str  # stored in Redis with each queued job, so it may never change
    body: Body
    queue: QueueName
    timeout: float
    every: Callable[[Config], float | None] | None
    only_if: Callable[[Store], Awaitable[bool]] | None = None

    async def enqueue(
        self, store: Store, retry_after: Sequence[float] = (), **payload: Json
    ) -> None:
        """A body that raises is run again after each of `retry_after`, in seconds."""
        delays = [round(delay) for delay in retry_after]
        period = self.every(store.config) if self.every else None

        def put() -> None:
            queue(store.config, self.queue).enqueue_call(
                "shadowlane.jobs.runner.perform",
                args=(self.name, payload),
                description=self.name,  # rq would otherwise log the payload
                timeout=round(self.timeout) + 1,
                result_ttl=0,
                failure_ttl=_KEEP_FAILED_SECONDS,
                # A periodic job that has not begun when the next is due is not worth running.
                ttl=round(period) + 5 if period else None,
                retry=Retry(len(delays), delays) if delays else None,
            )

        await store.link.call(asyncio.to_thread(put))


def job(
    name: str,
    queue: QueueName,
    timeout: float = 60,
    every: Callable[[Config], float | None] | None = None,
    only_if: Callable[[Store], Awaitable[bool]] | None = None,
) -> Callable[[Body], Job]:
    """`every` gives the period in seconds, or None where the config turns the job off.

    A period in which `only_if` is false enqueues nothing.
    """
    return lambda body: Job(name, body, queue, timeout, every, only_if)
