"""The backtests that were sent to the hub."""

import time

from shadow_core.errors import RecordError
from shadow_store.types import Table, TimedSet
from shadowlane.backtest.results import BacktestResult
from shadowlane.config import Link
from shadowlane.review.labels.sent import Sent, pair_id_of

_PUT = """
redis.call('HSET', P .. 'backtests', ARGV[1], ARGV[2])
redis.call('ZADD', P .. 'backtests:order', ARGV[3], ARGV[1])
for _, id in ipairs(redis.call('ZRANGE', P .. 'backtests:order', 0, -1 - ARGV[4])) do
  redis.call('HDEL', P .. 'backtests', id)
  redis.call('ZREM', P .. 'backtests:order', id)
end
"""


class SentBacktests:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def put(self, result: BacktestResult) -> None:
        most = self._link.config.backtest.max_sent
        await self._link.script(_PUT)(result.id, result.to_json(), time.time(), most)

    async def get(self, backtest_id: str) -> BacktestResult | None:
        result = await Table(self._link, BacktestResult, "backtests").get(backtest_id)
        return result and await self._with_labels(result)

    async def _with_labels(self, result: BacktestResult) -> BacktestResult:
        """One that was stopped and still waits keeps its verdict, which says why."""
        for number, each in enumerate(result.candidates):
            if verdict := await Sent(self._link).verdict(pair_id_of(result.id, number)):
                is_decided = verdict.verdict != "wait" or not result.stopped
                each.verdict = verdict if is_decided else each.verdict
        return result

    async def last(self) -> BacktestResult | None:
        """The one that was sent last, unless a later release wrote it."""
        ids = await TimedSet(self._link, "backtests:order").newest(1)
        try:
            return await self.get(ids[0]) if ids else None
        except RecordError:
            return None

    async def latest(self) -> list[BacktestResult]:
        """The newest first, without any that a later release wrote."""
        results = []
        for record in (await self._link.hash("backtests")).values():
            try:
                results.append(await self._with_labels(BacktestResult.from_json(record)))
            except RecordError:
                continue
        return sorted(results, key=lambda result: result.at, reverse=True)
