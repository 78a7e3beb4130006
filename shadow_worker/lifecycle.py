"""How a role starts, shows that it is alive, and stops."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from shadow_core.errors import ConfigError


def run_async(main: Coroutine[Any, Any, None]) -> None:
    try:
        import uvloop
    except ImportError:
        asyncio.run(main)
    else:
        uvloop.run(main)


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def sleep_unless(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


_EVERY_SECONDS = 5


def mark_alive() -> None:
    """Touch SHADOWLANE_ALIVE_FILE for as long as the event loop turns, with or without Redis."""
    if path := os.environ.get("SHADOWLANE_ALIVE_FILE"):
        asyncio.get_running_loop().call_later(_EVERY_SECONDS, mark_alive)
        try:
            Path(path).touch()
        except OSError as error:
            raise ConfigError(f"SHADOWLANE_ALIVE_FILE: {path}: {error.strerror}") from None
