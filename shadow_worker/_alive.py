"""A sign of life for the probes of roles that have no port."""

import asyncio
import os
from pathlib import Path

from shadow_core._errors import ConfigError

_EVERY_SECONDS = 5


def mark_alive() -> None:
    """Touch SHADOWLANE_ALIVE_FILE for as long as the event loop turns, with or without Redis."""
    if path := os.environ.get("SHADOWLANE_ALIVE_FILE"):
        asyncio.get_running_loop().call_later(_EVERY_SECONDS, mark_alive)
        try:
            Path(path).touch()
        except OSError as error:
            raise ConfigError(f"SHADOWLANE_ALIVE_FILE: {path}: {error.strerror}") from None
