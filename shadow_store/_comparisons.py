"""Stored comparisons and the log of intended effects, both as JSON that the worker wrote."""

import zlib
from collections.abc import AsyncIterator, Sequence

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
        return [zlib.decompress(blob) for blob in blobs if blob is not None]

    async def latest(
        self, pair_id: str, count: int, offset: int = 0, differing: bool = False
    ) -> list[str]:
        key = self._link.key("pair", pair_id, "differing" if differing else "all")
        ids = await self._link.call(self._link.redis.zrevrange(key, offset, offset + count - 1))
        return [each.decode() for each in ids]

    async def effects(self, since: float | None = None) -> AsyncIterator[bytes]:
        """The effects recorded after `since`, the latest first."""
        newest, oldest = "+", "-" if since is None else str(max(0, int(since * 1000)))
        key = self._link.key("effects")
        while page := await self._link.call(self._link.redis.xrevrange(key, newest, oldest, _PAGE)):
            for _, fields in page:
                yield fields[b"record"]
            newest = "(" + page[-1][0].decode()
