"""The latest smoke results, and the reported runs of cases."""

from collections.abc import Collection
from dataclasses import replace

from shadow_core.cases.summary import CasesSummary, SmokeResult
from shadow_store.types import Table
from shadowlane.config import Link
from shadowlane.examples.store import Examples

MAX_REPORTS = 30
_MAX_NAMED = 200  # cases of one report


def for_the_hub(summary: CasesSummary) -> CasesSummary:
    """Problems quote arguments and answers, so the hub has them only in redacted examples."""
    named = (case for case in summary.cases if case.passed < case.trials or case.example)
    worst_first = sorted(named, key=lambda case: (case.passed == case.trials, case.passed))
    return replace(summary, cases=[replace(c, problems={}) for c in worst_first[:_MAX_NAMED]])


class CaseResults:
    def __init__(self, link: Link) -> None:
        self._smoke = Table(link, SmokeResult, "smoke")
        self._reports = Table(link, CasesSummary, "cases", "reports")
        self._examples = Examples(link)

    async def smoke(self) -> list[SmokeResult]:
        """The latest of each case, by name."""
        return list((await self._smoke.all()).values())

    async def put_smoke(self, result: SmokeResult) -> None:
        await self._smoke.put(result.name, result)

    async def keep_smoke(self, names: Collection[str]) -> None:
        """Forget the cases that are no longer chosen."""
        await self._smoke.drop([name for name in await self._smoke.names() if name not in names])

    async def report(self, summary: CasesSummary) -> None:
        """It replaces only a report of the same name, so a pass never hides a failure."""
        others = await self._reports.all()
        gone = [others.pop(summary.name)] if summary.name in others else []
        oldest = sorted(others, key=lambda name: -others[name].at)[MAX_REPORTS - 1 :]
        await self._reports.put(summary.name, summary)
        await self._reports.drop(oldest)
        ids = {case.example for each in (*gone, *map(others.pop, oldest)) for case in each.cases}
        await self._examples.drop([*filter(None, ids - {case.example for case in summary.cases})])

    async def reports(self) -> list[CasesSummary]:
        """The latest first."""
        return sorted((await self._reports.all()).values(), key=lambda each: -each.at)

    async def reported(self) -> CasesSummary | None:
        return next(iter(await self.reports()), None)

    async def forget(self, names: Collection[str]) -> None:
        """Take these cases out of every result. The counts stay."""
        await self._smoke.drop([*names])
        for name, summary in (await self._reports.all()).items():
            before = summary.to_json()
            summary.cases = [case for case in summary.cases if case.name not in names]
            for row in summary.drill:
                row.cases = [case for case in row.cases if case not in names]
            if summary.to_json() != before:
                await self._reports.put(name, summary)
