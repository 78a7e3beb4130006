"""Starts the gateway and the worker, each with the features that plug into it."""

from functools import partial

from shadowlane.config import Config, Store
from shadowlane.features import parts


def run_gateway(config: Config) -> None:
    from gateway import serve  # each role loads only its own libraries

    store = Store(config)
    serve(store, [partial(feature.router, store) for feature in parts("gateway")])


def run_worker(config: Config) -> None:
    from shadow_worker.lifecycle import run_async
    from shadow_worker.worker import consume

    store, features = Store(config), parts("worker")
    run_async(consume(store, lambda targets: [f.follow_up(store, targets) for f in features]))
