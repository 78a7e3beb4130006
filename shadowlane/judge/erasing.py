"""Erases a conversation's waiting samples and its scores."""

from shadow_store.erasing import Erasure
from shadow_store.types import TimedSet
from shadowlane.config import Store


async def from_redis(store: Store, erasure: Erasure) -> None:
    link = store.link
    for name in await TimedSet(link, "judge", "waiting").newest():
        if name.endswith(f":{erasure.conversation}"):
            pipeline = link.redis.pipeline().zrem(link.key("judge", "waiting"), name)
            for part in ("samples", "seen"):
                pipeline.hdel(link.key("judge", part), name)
            await link.call(pipeline.execute())
            erasure.erased["judge's sample"] += 1
    for side in ("primary", "candidate"):
        erasure.erased["score"] += await erasure.drop_from_log(link, f"judge:recent:{side}", "id")
