"""Which reasons for skipping requests still apply, as opposed to having applied once."""

import json
import time
from typing import NamedTuple

from shadow_store.backlog import Ledger
from shadow_store.link import Link, texts

_FORGET_SECONDS = 3600
_QUIET_GAPS = 3  # how many usual gaps between skips show that they have ended


class _Streak(NamedTuple):
    """A stretch of time in which requests were skipped for one reason. Counts are the ledger's."""

    skipped_before: int
    compared_before: int
    skipped: int
    compared: int  # at the latest skip
    at: float
    pair: str

    def is_over(self, ledger: Ledger, pair: str) -> bool:
        gap = (self.compared - self.compared_before) / max(1, self.skipped - self.skipped_before)
        return (
            (self.pair not in ("", pair))
            or time.time() - self.at > _FORGET_SECONDS
            or ledger.compared - self.compared > _QUIET_GAPS * gap
        )


class RecentSkips:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._key = link.key("recent_skips", "1")  # the format

    async def note(self, ledger: Ledger, pair: str) -> None:
        """Store the streaks that have grown. Workers call it every few seconds."""
        if changed := (await self._streaks(ledger, pair))[1]:
            fields = {reason: json.dumps(streak) for reason, streak in changed.items()}
            await self._link.call(self._link.redis.hset(self._key, mapping=fields))

    async def going_on(self, ledger: Ledger, pair: str) -> dict[str, int]:
        """By reason, the requests that were skipped in the present streak."""
        stored, changed = await self._streaks(ledger, pair)
        return {
            reason: streak.skipped - streak.skipped_before
            for reason, streak in (stored | changed).items()
            if not streak.is_over(ledger, pair)
        }

    async def _streaks(
        self, ledger: Ledger, pair: str
    ) -> tuple[dict[str, _Streak], dict[str, _Streak]]:
        """The stored streaks by reason, and those that the ledger has since moved on."""
        raw = texts(await self._link.call(self._link.redis.hgetall(self._key)))
        stored = {reason: _Streak(*json.loads(value)) for reason, value in raw.items()}
        changed = {}
        for reason, count in ledger.skipped.items():
            last = stored.get(reason, _Streak(0, ledger.compared, 0, 0, time.time(), pair))
            if count > last.skipped:
                is_new = last.pair not in ("", pair) or time.time() - last.at > _FORGET_SECONDS
                start = (last.skipped, ledger.compared) if is_new else last[:2]
                changed[reason] = _Streak(*start, count, ledger.compared, time.time(), pair)
        return stored, changed
