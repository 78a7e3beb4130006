"""Erases a conversation's waiting samples and its scores."""

from shadow_store.erasing import Erasure
from shadow_store.types import Fields, TimedSet
from shadowlane.config import Store


async def from_redis(store: Store, erasure: Erasure) -> None:
    link = store.link
    waiting = TimedSet(link, "judge", "waiting")
    for name in await waiting.newest():
        if name.endswith(f":{erasure.conversation}"):
            for part in ("samples", "seen"):
                await Fields(link, "judge", part).drop(name)
            await waiting.drop(name)
            erasure.erased["judge's sample"] += 1
    for side in ("primary", "candidate"):
        erasure.erased["score"] += await erasure.drop_from_log(link, f"judge:recent:{side}", "id")
