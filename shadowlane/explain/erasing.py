"""Erases what was noted of prompts, which may hold a user's data and do not say whose."""

from shadow_store.erasing import Erasure
from shadowlane.config import Store


async def from_redis(store: Store, erasure: Erasure) -> None:
    """The next comparison notes what changed again, and `explain` can be run again."""
    link = store.link
    for pair in erasure.pairs:
        keys = (link.key("explain", pair, part) for part in ("changes", "causes"))
        await link.call(link.redis.delete(*keys))
