"""Stored comparisons and the log of intended effects, both as JSON that the worker wrote."""

from collections.abc import AsyncIterator, Sequence

from shadow_store.compression import expanded
from shadow_store.link import Link

_PAGE = 500


class Comparisons:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def get(self, ids: Sequence[str]) -> list[bytes]:
        """Those of `ids` that are still kept, in the same order."""
        if not ids:
            return []
        blobs = await self._link.call(self._link.redis.hmget(self._link.key("comparisons"), ids))
        return [expanded(blob) for blob in blobs if blob is not None]

    async def latest(
        self, pair_id: str, count: int, offset: int = 0, differing: bool = False
    ) -> list[str]:
        key = self._link.key("pair", pair_id, "differing" if differing else "all")
        ids = await self._link.call(self._link.redis.zrevrange(key, offset, offset + count - 1))
        return [each.decode() for each in ids]

    async def all_ids(self, pair_id: str) -> set[str]:
        key = self._link.key("pair", pair_id, "all")
        return {
            each.decode() for each in await self._link.call(self._link.redis.zrange(key, 0, -1))
        }

    async def differing(self, pair_id: str, ids: Sequence[str]) -> set[str]:
        key = self._link.key("pair", pair_id, "differing")
        scores = await self._link.call(self._link.redis.zmscore(key, ids))
        return {id for id, score in zip(ids, scores, strict=True) if score is not None}

    async def effects(
        self, since: float | None = None, before: str | None = None
    ) -> AsyncIterator[tuple[str, bytes]]:
        """Each effect recorded after `since`, the latest first, with its place in the log."""
        newest = f"({before}" if before else "+"
        oldest = "-" if since is None else str(max(0, int(since * 1000)))
        key = self._link.key("effects")
        while page := await self._link.call(self._link.redis.xrevrange(key, newest, oldest, _PAGE)):
            for place, fields in page:
                yield place.decode(), fields[b"record"]
            newest = "(" + page[-1][0].decode()
