"""The latest smoke results, and the latest reported run of cases."""

from collections.abc import Collection

from shadow_core.cases.summary import CasesSummary, SmokeResult
from shadowlane.config import Link


class CaseResults:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._smoke = link.key("smoke")
        self._reported = link.key("cases", "reported")

    async def smoke(self) -> list[SmokeResult]:
        """The latest of each case, by name."""
        records = await self._link.hash("smoke")
        return [SmokeResult.from_json(records[name]) for name in sorted(records)]

    async def put_smoke(self, result: SmokeResult) -> None:
        await self._link.call(self._link.redis.hset(self._smoke, result.name, result.to_json()))

    async def keep_smoke(self, names: Collection[str]) -> None:
        """Forget the cases that are no longer chosen."""
        if gone := [name for name in await self._link.hash("smoke") if name not in names]:
            await self._link.call(self._link.redis.hdel(self._smoke, *gone))

    async def report(self, summary: CasesSummary) -> None:
        await self._link.call(self._link.redis.set(self._reported, summary.to_json()))

    async def reported(self) -> CasesSummary | None:
        record = await self._link.call(self._link.redis.get(self._reported))
        return None if record is None else CasesSummary.from_json(record)
