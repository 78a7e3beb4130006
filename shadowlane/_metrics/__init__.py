"""The hub's metrics. They are read from Redis at each scrape, so every hub reports the same."""

import importlib
import pkgutil

from prometheus_client import CollectorRegistry, generate_latest

from shadow_core._store import Store, StoreError
from shadowlane._metrics._families import Families


async def exposition(store: Store) -> bytes:
    out, up = Families(store.config.name), True
    try:
        for found in pkgutil.iter_modules(__path__):
            module = importlib.import_module(f"{__name__}.{found.name}")
            if hasattr(module, "collect"):
                await module.collect(store, out)
    except StoreError:
        out, up = Families(store.config.name), False
    out.gauge("redis_up", "Whether this hub can read Redis.", up)
    registry = CollectorRegistry()
    registry.register(out)
    return generate_latest(registry)
