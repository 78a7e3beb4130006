"""Erases what was noted of prompts, which may hold a user's data and do not say whose."""

from shadow_store.erasing import Erasure
from shadow_store.types import Fields
from shadowlane.config import Store


async def from_redis(store: Store, erasure: Erasure) -> None:
    """The next comparison notes what changed again, and `explain` can be run again."""
    for pair in erasure.pairs:
        for part in ("changes", "causes"):
            await Fields(store.link, "explain", pair, part).clear()
