"""Lists the last canary among the rolled-back builds, if it was one. Format 1 had no such list."""

import json

from shadow_store.link import Link


async def run(link: Link) -> None:
    key = link.key("canary")
    rollout = json.loads(await link.call(link.redis.hget(key, "rollout")) or "{}")
    if rollout.get("status") == "rolled_back":
        field = "rolled_back:" + json.dumps([rollout["version"], rollout["build"]])
        if not await link.call(link.redis.hexists(key, field)):  # a full Redis refuses any write
            await link.call(link.redis.hsetnx(key, field, rollout["reason"]))
