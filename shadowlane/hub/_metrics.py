"""The hub's metrics. They are read from Redis at each scrape, so every hub reports the same."""

from prometheus_client import CollectorRegistry, generate_latest

from shadow_store import StoreError
from shadowlane.config import Store
from shadowlane.features import parts
from shadowlane.hub.families import Families
from shadowlane.logs import dropped_lines


async def exposition(store: Store) -> bytes:
    out, up = Families(store.config.name), True
    try:
        for part in parts(lambda feature: feature.hub()):
            if part.metrics:
                await part.metrics(store, out)
    except StoreError:
        out, up = Families(store.config.name), False
    out.gauge("redis_up", "Whether this hub can read Redis.", up)
    out.counter("hub_log_lines_dropped", "Lines that this hub could not log.", dropped_lines())
    registry = CollectorRegistry()
    registry.register(out)
    return generate_latest(registry)
