"""The latest smoke results, and the latest reported run of cases."""

from collections.abc import Collection

from shadow_core.cases.summary import CasesSummary, SmokeResult
from shadow_store.types import Latest, Table
from shadowlane.config import Link


class CaseResults:
    def __init__(self, link: Link) -> None:
        self._smoke = Table(link, SmokeResult, "smoke")
        self._reported = Latest(link, CasesSummary, "cases", "reported")

    async def smoke(self) -> list[SmokeResult]:
        """The latest of each case, by name."""
        return list((await self._smoke.all()).values())

    async def put_smoke(self, result: SmokeResult) -> None:
        await self._smoke.put(result.name, result)

    async def keep_smoke(self, names: Collection[str]) -> None:
        """Forget the cases that are no longer chosen."""
        await self._smoke.drop([name for name in await self._smoke.names() if name not in names])

    async def report(self, summary: CasesSummary) -> None:
        await self._reported.put(summary)

    async def reported(self) -> CasesSummary | None:
        return await self._reported.get()
