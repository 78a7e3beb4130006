"""The alerts that are firing, what each receiver has been told, and the deliveries that failed."""

from collections.abc import Callable
from typing import TypeVar

from shadowlane.alerts.records import SEVERITIES, Failure, Firing, Mailbox, Watched
from shadowlane.config import Link

MAX_FAILURES = 200

State = TypeVar("State", Watched, Mailbox)
Result = TypeVar("Result")

_SWAP = """
if (redis.call('HGET', P .. 'alerts', ARGV[1]) or '') ~= ARGV[2] then return 0 end
redis.call('HSET', P .. 'alerts', ARGV[1], ARGV[3])
return 1
"""


class Alerts:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._swap = link.script(_SWAP)

    async def watched(self) -> Watched:
        return (await self._read("watched", Watched))[1]

    async def mailbox(self, receiver: str) -> Mailbox:
        return (await self._read(f"mailbox:{receiver}", Mailbox))[1]

    async def change_watched(self, change: Callable[[Watched], Result]) -> Result:
        return await self._change("watched", Watched, change)

    async def change_mailbox(self, receiver: str, change: Callable[[Mailbox], Result]) -> Result:
        return await self._change(f"mailbox:{receiver}", Mailbox, change)

    async def firing(self) -> list[Firing]:
        """The gravest first, and among equals the latest."""
        return gravest_first((await self.watched()).firing)

    async def failures(self, count: int = 100) -> list[Failure]:
        """Deliveries that are being retried or were given up, the latest first."""
        link = self._link
        given_up = await link.call(link.redis.lrange(link.key("alerts", "failed"), 0, count - 1))
        failures = [Failure.from_json(each) for each in given_up]
        for receiver in link.config.alerts.receivers:
            if failure := (await self.mailbox(receiver.name)).failure:
                failures.append(failure)
        return sorted(failures, key=lambda failure: -failure.at)[:count]

    async def count(self, receiver: str, outcome: str, given_up: Failure | None = None) -> None:
        link = self._link
        pipeline = link.redis.pipeline()
        pipeline.hincrby(link.key("alerts", "attempts"), f"{receiver}|{outcome}", 1)
        if given_up:
            key = link.key("alerts", "failed")
            pipeline.lpush(key, given_up.to_json()).ltrim(key, 0, MAX_FAILURES - 1)
        await link.call(pipeline.execute())

    async def attempts(self) -> dict[str, int]:
        """By `RECEIVER|OUTCOME`."""
        return {key: int(n) for key, n in (await self._link.hash("alerts", "attempts")).items()}

    async def _read(self, name: str, kind: type[State]) -> tuple[bytes, State]:
        stored = await self._link.call(self._link.redis.hget(self._link.key("alerts"), name))
        return (stored, kind.from_json(stored)) if stored else (b"", kind())

    async def _change(
        self, name: str, kind: type[State], change: Callable[[State], Result]
    ) -> Result:
        """`change` edits a record in place, and runs again if another process was quicker."""
        while True:
            before, state = await self._read(name, kind)
            result = change(state)
            after = state.to_json()
            if after == before or await self._swap(name, before, after):
                return result


def gravest_first(alerts: list[Firing]) -> list[Firing]:
    return sorted(alerts, key=lambda each: (-SEVERITIES.index(each.alert.severity), -each.since))
