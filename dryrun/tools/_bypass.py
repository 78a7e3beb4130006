"""Finds a write that can be called round its decorator.

A decorator that registers a function, as a route or in a table of tools, keeps the function that
it was given. With `@dryrun.write` above it, that is the real one.
"""

import gc
import inspect
import linecache
import os
import types
from typing import Any

from shadow_core.errors import ConfigError

_TEMPORARY_HOLDERS = (types.FrameType, types.CellType)
_checked: set[tuple[str, int]] = set()  # a tool may be defined anew for each request


def refuse_bypass(function: Any, label: str) -> None:
    # Not process.shadow, which would fix the settings before `load_dotenv()` has run.
    if os.environ.get("SHADOWLANE_MODE", "").strip() != "shadow":
        return
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    if frame is None or not inspect.isfunction(function):
        return
    file, line = place = frame.f_code.co_filename, frame.f_lineno
    if place in _checked:
        return
    if (below := _decorator_below(file, line)) and _is_held_elsewhere(function):
        raise ConfigError(
            f"{file}, line {line}: {below} keeps the real {function.__name__}, which would then "
            f"run in a shadow process: put @dryrun.{label} below it, right above the `def`"
        )
    _checked.add(place)


def _decorator_below(file: str, line: int) -> str | None:
    lines = (text.strip() for text in linecache.getlines(file)[line - 1 :])
    if not next(lines, "").startswith("@"):
        return None
    following = next((text for text in lines if text.startswith(("@", "def ", "async def "))), "")
    return following.partition("(")[0] if following.startswith("@") else None


def _is_held_elsewhere(function: Any) -> bool:
    holders = [each for each in gc.get_referrers(function) if type(each) not in _TEMPORARY_HOLDERS]
    # Pydantic AI keeps it too, but its adapter stops the call.
    return bool(holders) and not any(
        type(holder).__module__.startswith("pydantic_ai") for holder in holders
    )
