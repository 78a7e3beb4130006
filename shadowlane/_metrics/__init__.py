"""The hub's metrics. They are read from Redis at each scrape, so every hub reports the same."""

from prometheus_client import CollectorRegistry, generate_latest

from shadow_core._store import Store, StoreError
from shadowlane._metrics import _alerts, _canary, _cases, _judge, _shadowing
from shadowlane._metrics._families import Families


async def exposition(store: Store) -> bytes:
    out, up = Families(store.config.name), True
    try:
        for subject in (_shadowing, _alerts, _canary, _judge, _cases):
            await subject.collect(store, out)
    except StoreError:
        out, up = Families(store.config.name), False
    out.gauge("redis_up", "Whether this hub can read Redis.", up)
    registry = CollectorRegistry()
    registry.register(out)
    return generate_latest(registry)
