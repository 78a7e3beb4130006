"""The OpenAI Agents SDK's sessions, as state."""

import copy
import importlib
from typing import Any

from dryrun.integrations.frameworks import patcher
from dryrun.integrations.frameworks._state import (
    BackendCall,
    Key,
    Operation,
    no_items,
    nothing,
    patch_methods,
)
from dryrun.runtime._patching import harmless_if_live, require
from dryrun.runtime._process import process
from dryrun.tools._dispatch import is_watched


def _id(session: Any, /, *_: Any, **__: Any) -> Key:
    try:
        return {"session_id": session.session_id}
    except ValueError:  # a provider-side conversation has none until its first use
        return {"session_id": None}


def _window(session: Any, /, limit: int | None = None, *_: Any, **__: Any) -> Key:
    if limit is None:
        limit = getattr(getattr(session, "session_settings", None), "limit", None)
    return _id(session) | {"limit": limit}


class _SessionHistory:
    """One session as a shadow run sees it."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.loaded = False  # `items` begins with what was stored before this run
        self.changed = False


def _history(call: BackendCall) -> _SessionHistory:
    history: _SessionHistory = call.held("sessions").setdefault(
        call.key["session_id"], _SessionHistory()
    )
    return history


async def _get_items(call: BackendCall, /, *_: Any, **__: Any) -> list[Any]:
    history, key, session = _history(call), call.key, call.backend
    # Loading a provider-side conversation that has no id yet would create one.
    if key["session_id"] is not None and not (history.loaded and history.changed):
        taped = [other for other in call.taped_keys() if other["session_id"] == key["session_id"]]
        # With another limit than the primary's, the store is still the wrong place to look: by
        # now it holds the primary's answer to this very request.
        items = await call.load(key if key in taped or not taped else taped[0])
        # The primary's first load already shows what it had saved by then.
        history.items = list(items) + (history.items if history.changed and not taped else [])
        history.loaded = True
    limit = key["limit"]
    # The runner asks a session which limit it applied, to drop tool outputs that it cut in two.
    if window := getattr(session, "_take_history_window", lambda: None)():
        window.limit = limit
    start = 0 if limit is None or limit < 0 else max(0, len(history.items) - limit)
    return copy.deepcopy(history.items[start:])


async def _add_items(call: BackendCall, /, items: list[Any], *_: Any, **__: Any) -> None:
    history = _history(call)
    history.items += copy.deepcopy(items)
    history.changed = True


async def _pop_item(call: BackendCall, /, *_: Any, **__: Any) -> Any:
    history = _history(call)
    if not history.loaded and not history.items:
        # The primary's pop is on the tape, and its next load shows the history without the item.
        return call.taped_result()
    history.changed = True
    return history.items.pop() if history.items else None


async def _clear(call: BackendCall, /, *_: Any, **__: Any) -> None:
    history = _history(call)
    history.items, history.loaded, history.changed = [], True, True


async def _taped(call: BackendCall, /, *_: Any, **__: Any) -> Any:
    return call.taped_result()


_PROTOCOL = {
    "get_items": Operation("session.get_items", _window, _get_items, empty=no_items),
    "add_items": Operation("session.add_items", _id, _add_items, saves=True),
    "pop_item": Operation("session.pop_item", _id, _pop_item, saves=True),
    "clear_session": Operation("session.clear_session", _id, _clear, saves=True),
}
# What the SDK's own sessions add to the protocol, and which writes past it.
_OTHER_SAVES = {
    name: Operation(f"session.{name}", _id, in_shadow, saves=True)
    for name, in_shadow in {
        "run_compaction": nothing,
        "store_run_usage": nothing,
        "switch_to_branch": nothing,
        "delete_branch": nothing,
        "delete_and_clear_session_id": _clear,
        "create_branch_from_turn": _taped,
        "create_branch_from_content": _taped,
    }.items()
}


def _no_snapshot(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A snapshot carries a function that rewrites the stored history."""
    return nothing(*args)


def _patch_class(cls: Any) -> None:
    get_items = getattr(cls, "get_items", None)
    patch_methods(cls, _PROTOCOL | _OTHER_SAVES)
    # The SDK tests whether the two are the same function.
    if get_items and getattr(cls, "_windowed_get_items", None) is get_items is not cls.get_items:
        cls._windowed_get_items = cls.get_items
    if process.shadow and hasattr(cls, "_get_compaction_snapshot"):
        patcher.patch(cls, "_get_compaction_snapshot", _no_snapshot)


def _run(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A session needs no base class, so the runner is the first to see some."""
    if (session := kwargs.get("session")) is not None and is_watched():
        with harmless_if_live("covering"):
            _patch_class(type(session))
    return original(*args, **kwargs)


def install(agents: Any) -> None:
    for name in _PROTOCOL:
        require(agents.SessionABC, name)
    patcher.each_subclass(agents.SessionABC, _patch_class)
    patcher.each_subclass(agents.Session, _patch_class)
    runner = require(importlib.import_module("agents.run"), "AgentRunner")
    for name in ("run", "run_sync", "run_streamed"):
        patcher.patch(runner, name, _run)
