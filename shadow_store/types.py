"""The shapes in which a feature keeps its data: a latest value, a table, a log, counts and times.

Each is one key, named by its parts. What must change several keys at once is a `Link.script`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from shadow_core.record import Record
from shadow_store.link import Link

Kept = TypeVar("Kept", bound=Record)
Result = TypeVar("Result")

_SWAP = """
local key = P .. ARGV[1]
if (redis.call('HGET', key, ARGV[2]) or '') ~= ARGV[3] then return 0 end
redis.call('HSET', key, ARGV[2], ARGV[4])
return 1
"""


class _Key:
    def __init__(self, link: Link, *parts: str) -> None:
        self._link = link
        self._redis = link.redis
        self._call = link.call
        self._key = link.key(*parts)

    async def clear(self) -> None:
        await self._call(self._redis.delete(self._key))


class _Records(_Key, Generic[Kept]):
    def __init__(self, link: Link, kind: type[Kept], *parts: str) -> None:
        super().__init__(link, *parts)
        self._kind = kind


class Latest(_Records[Kept]):
    """One record, which the next replaces."""

    async def get(self) -> Kept | None:
        stored = await self._call(self._redis.get(self._key))
        return None if stored is None else self._kind.from_json(stored)

    async def put(self, record: Kept, for_seconds: int | None = None) -> None:
        await self._call(self._redis.set(self._key, record.to_json(), ex=for_seconds))

    async def replace(self, record: Kept) -> None:
        """Only if there still is one, whose time to live it keeps."""
        await self._call(self._redis.set(self._key, record.to_json(), xx=True, keepttl=True))


class Table(_Records[Kept]):
    """The latest record under each name. Tables of different kinds may share a key."""

    async def get(self, name: str) -> Kept | None:
        stored = await self._call(self._redis.hget(self._key, name))
        return self._kind.from_json(stored) if stored else None

    async def some(self, names: Sequence[str]) -> list[Kept]:
        """Those of the names that have a record."""
        stored = await self._call(self._redis.hmget(self._key, names))
        return [self._kind.from_json(each) for each in stored if each]

    async def all(self) -> dict[str, Kept]:
        """Ordered by name."""
        stored = await self._call(self._redis.hgetall(self._key))
        return {name.decode(): self._kind.from_json(stored[name]) for name in sorted(stored)}

    async def names(self) -> list[str]:
        return [name.decode() for name in await self._call(self._redis.hkeys(self._key))]

    async def put(self, name: str, record: Kept) -> None:
        await self._call(self._redis.hset(self._key, name, record.to_json()))

    async def drop(self, names: Sequence[str]) -> None:
        if names:
            await self._call(self._redis.hdel(self._key, *names))

    async def change(self, name: str, edit: Callable[[Kept], Result]) -> Result:
        """`edit` changes a record in place, and runs again if another process was quicker."""
        swap, key = self._link.script(_SWAP), self._key.removeprefix(self._link.prefix)
        while True:
            before = await self._call(self._redis.hget(self._key, name)) or b""
            record = self._kind.from_json(before) if before else self._kind()
            result = edit(record)
            after = record.to_json()
            if after == before or await swap(key, name, before, after):
                return result


class CappedLog(_Records[Kept]):
    """The newest records. A script adds to one with `lua.CAPPED_LOG`."""

    async def add(self, record: Kept, most: int) -> None:
        pipeline = self._redis.pipeline().lpush(self._key, record.to_json())
        await self._call(pipeline.ltrim(self._key, 0, most - 1).execute())

    async def newest(self, count: int | None = None) -> list[Kept]:
        """The newest first; all of them without `count`."""
        stored = await self._call(self._redis.lrange(self._key, 0, (count or 0) - 1))
        return [self._kind.from_json(each) for each in stored]


class Fields(_Key):
    """Counts, or other short values, by name. `Link.hash` reads all of them."""

    async def add(self, name: str, amount: int = 1) -> None:
        await self._call(self._redis.hincrby(self._key, name, amount))

    async def add_all(self, amounts: Mapping[str, float]) -> None:
        pipeline = self._redis.pipeline()
        for name, amount in amounts.items():
            pipeline.hincrbyfloat(self._key, name, amount)
        await self._call(pipeline.execute())

    async def put(self, name: str, value: str | float) -> None:
        await self._call(self._redis.hset(self._key, name, value))

    async def put_all(self, values: dict[str, str]) -> None:
        if values:
            await self._call(self._redis.hset(self._key, mapping=values))

    async def drop(self, name: str) -> None:
        await self._call(self._redis.hdel(self._key, name))

    async def get(self, *names: str) -> list[str | None]:
        stored = await self._call(self._redis.hmget(self._key, names))
        return [None if each is None else each.decode() for each in stored]


class TimedSet(_Key):
    """Distinct members, each with a time."""

    async def add(self, member: str | bytes, at: float) -> None:
        await self._call(self._redis.zadd(self._key, {member: at}))

    async def has(self, member: str) -> bool:
        return await self._call(self._redis.zscore(self._key, member)) is not None

    async def has_each(self, members: list[str]) -> list[bool]:
        found = await self._call(self._redis.zmscore(self._key, members)) if members else []
        return [at is not None for at in found]

    async def size(self) -> int:
        return int(await self._call(self._redis.zcard(self._key)))

    async def newest(self, count: int | None = None) -> list[str]:
        """The newest first; all of them without `count`."""
        stored = await self._call(self._redis.zrevrange(self._key, 0, (count or 0) - 1))
        return [each.decode() for each in stored]

    async def drop(self, member: str) -> None:
        await self._call(self._redis.zrem(self._key, member))

    async def drop_until(self, at: float) -> None:
        await self._call(self._redis.zremrangebyscore(self._key, "-inf", at))
