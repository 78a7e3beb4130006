"""Starts the gateway and the worker, each with the features that plug into it."""

import os
import signal
from functools import partial

from shadowlane.config import Config, Store
from shadowlane.features import parts
from shadowlane.logs import dropped_lines

SUPERVISOR_VARIABLE = "SHADOWLANE_SUPERVISOR_PID"


def run_gateway(config: Config) -> None:
    from gateway import serve  # each role loads only its own libraries

    store = Store(config)
    routers = [partial(part.router, store) for part in parts(lambda feature: feature.gateway())]
    serve(store, routers, dropped_lines, on_replaced=_tell_supervisor)


def _tell_supervisor() -> None:
    """Or it would start this gateway again, which would take the sockets back."""
    if os.environ.get(SUPERVISOR_VARIABLE) == str(os.getppid()):
        os.kill(os.getppid(), signal.SIGUSR1)


def run_worker(config: Config) -> None:
    from shadow_worker.lifecycle import run_async
    from shadow_worker.worker import consume

    store = Store(config, migrating=True)
    workers = parts(lambda feature: feature.worker())
    run_async(consume(store, lambda: [each.participant(store) for each in workers]))
