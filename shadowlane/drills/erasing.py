"""Erases a conversation's drills from the examples."""

from shadow_store.erasing import Erasure
from shadow_store.types import TimedSet
from shadowlane.config import Store


async def from_redis(store: Store, erasure: Erasure) -> None:
    for pair in await TimedSet(store.link, "pairs").newest():
        key = f"drills:{pair}:examples"
        erasure.erased["drill"] += await erasure.drop_from_log(store.link, key, "comparison")
