"""The alerts that are firing, what each receiver has been told, and the deliveries that failed."""

from collections.abc import Callable
from typing import TypeVar

from shadow_store.types import CappedLog, Fields, Table
from shadowlane.alerts.records import SEVERITIES, Failure, Firing, Mailbox, Watched
from shadowlane.config import Link

MAX_FAILURES = 200

Result = TypeVar("Result")


class Alerts:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._watched = Table(link, Watched, "alerts")
        self._mailboxes = Table(link, Mailbox, "alerts")
        self._given_up = CappedLog(link, Failure, "alerts", "failed")

    async def watched(self) -> Watched:
        return await self._watched.get("watched") or Watched()

    async def mailbox(self, receiver: str) -> Mailbox:
        return await self._mailboxes.get(f"mailbox:{receiver}") or Mailbox()

    async def change_watched(self, change: Callable[[Watched], Result]) -> Result:
        return await self._watched.change("watched", change)

    async def change_mailbox(self, receiver: str, change: Callable[[Mailbox], Result]) -> Result:
        return await self._mailboxes.change(f"mailbox:{receiver}", change)

    async def firing(self) -> list[Firing]:
        """The gravest first, and among equals the latest."""
        return gravest_first((await self.watched()).firing)

    async def failures(self, count: int = 100) -> list[Failure]:
        """Deliveries that are being retried or were given up, the latest first."""
        failures = await self._given_up.newest(count)
        for receiver in self._link.config.alerts.receivers:
            if failure := (await self.mailbox(receiver.name)).failure:
                failures.append(failure)
        return sorted(failures, key=lambda failure: -failure.at)[:count]

    async def count(self, receiver: str, outcome: str, given_up: Failure | None = None) -> None:
        if given_up:
            await self._given_up.add(given_up, MAX_FAILURES)
        await Fields(self._link, "alerts", "attempts").add(f"{receiver}|{outcome}")

    async def attempts(self) -> dict[str, int]:
        """By `RECEIVER|OUTCOME`."""
        return {key: int(n) for key, n in (await self._link.hash("alerts", "attempts")).items()}


def gravest_first(alerts: list[Firing]) -> list[Firing]:
    return sorted(alerts, key=lambda each: (-SEVERITIES.index(each.alert.severity), -each.since))
