"""Behind the wall, a log file that is not in the allowlist is discarded, so that the agent runs."""

import functools
import logging
import logging.handlers
import os
from typing import Any

from dryrun.runtime._patching import Patcher
from dryrun.safety.policy import allowlist
from dryrun.safety.wall._refusals import say


def _is_discarded(handler: logging.FileHandler) -> bool:
    if handler.baseFilename.startswith(("/dev/", "/proc/")):
        return False
    return not allowlist.has_file(os.path.realpath(handler.baseFilename))


@functools.lru_cache(maxsize=256)
def _say_once(path: str) -> None:
    say(f"what is logged to {path!r} is discarded. To keep it, allow that file.")


def _open(original: Any, handler: logging.FileHandler) -> Any:
    if not _is_discarded(handler):
        return original(handler)
    _say_once(handler.baseFilename)
    return open(os.devnull, handler.mode, encoding=handler.encoding, errors=handler.errors)


def _roll_over(original: Any, handler: logging.FileHandler) -> None:
    if not _is_discarded(handler):  # or it would rename the live agent's log
        original(handler)


def install(patcher: Patcher) -> None:
    patcher.patch(logging.FileHandler, "_open", _open)
    for owner in (logging.handlers.RotatingFileHandler, logging.handlers.TimedRotatingFileHandler):
        patcher.patch(owner, "doRollover", _roll_over)
