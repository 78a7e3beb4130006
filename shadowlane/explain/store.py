"""What changed in each pair, and the explanations of its findings. The gate reads neither."""

import time

from shadow_store.types import TimedSet
from shadowlane.config import Link
from shadowlane.verdict.causes import Explanation, Sighting, WhatChanged
from shadowlane.verdict.changes import what_changed

MAX_SIGHTINGS = 50

# Each is a sorted set by time, so that equal ones are kept once and old ones can be dropped.
_ADD = """
local key = P .. 'explain:' .. ARGV[1]
redis.call('ZADD', key, ARGV[3], ARGV[2])
redis.call('ZREMRANGEBYSCORE', key, '-inf', ARGV[3] - ARGV[5])
redis.call('ZREMRANGEBYRANK', key, 0, -1 - ARGV[4])
redis.call('EXPIRE', key, ARGV[5])
"""


class Explanations:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._script = link.script(_ADD)

    async def add_sighting(self, pair_id: str, sighting: Sighting) -> None:
        await self._add(f"{pair_id}:changes", sighting.to_json(), MAX_SIGHTINGS)

    async def what_changed(self, pair_id: str | None) -> WhatChanged:
        records = await self._latest(f"{pair_id}:changes")
        return what_changed([*map(Sighting.from_json, records)])

    async def add(self, pair_id: str, explanation: Explanation) -> None:
        most = self._link.config.retention.max_findings
        await self._add(f"{pair_id}:causes", explanation.to_json(), most)

    async def of_pair(self, pair_id: str | None) -> dict[str, Explanation]:
        """The latest for each finding, unless an earlier one was decided and this one was not."""
        found: dict[str, Explanation] = {}
        for each in map(Explanation.from_json, await self._latest(f"{pair_id}:causes")):
            later = found.setdefault(each.key, each)
            if later.outcome == "undecided" != each.outcome:
                found[each.key] = each
        return found

    async def _add(self, name: str, record: bytes, most: int) -> None:
        seconds = max(1, round(self._link.config.retention.max_age))
        await self._script(name, record, time.time(), most, seconds)

    async def _latest(self, name: str) -> list[str]:
        return await TimedSet(self._link, "explain", name).newest()
