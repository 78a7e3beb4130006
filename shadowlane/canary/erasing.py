"""Erases a conversation from the canary's writes, and from the examples that its checks name.

Its sums stay, or a rollback could be missed.
"""

import json

from shadow_store.canary_effects import CanaryEffects
from shadow_store.erasing import Erasure, swap
from shadow_store.types import Fields
from shadowlane.config import Store


async def from_redis(store: Store, erasure: Erasure) -> None:
    erasure.erased["canary write"] += await CanaryEffects(store.link).erase(erasure.conversation)
    while True:
        (before,) = await Fields(store.link, "canary").get("examples")
        if not before or erasure.conversation not in before:
            return
        kept = {
            name: others
            for name, examples in json.loads(before).items()
            if (others := [each for each in examples if erasure.conversation not in str(each[1])])
        }
        if await swap(store.link, "canary", "examples", before, json.dumps(kept)):
            erasure.erased["canary example"] += 1
            return
