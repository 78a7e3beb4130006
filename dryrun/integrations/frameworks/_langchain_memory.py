"""LangChain's message histories, as state, and the caches that production may share."""

import copy
import types
from collections.abc import Sequence
from typing import Any

from dryrun.integrations.frameworks import patcher
from dryrun.integrations.frameworks._state import (
    BackendCall,
    Key,
    Operation,
    no_items,
    patch_backends,
    patch_methods,
    with_async,
)
from dryrun.runtime._process import process
from dryrun.tools._dispatch import is_watched


def _session(history: Any, /, *_: Any, **__: Any) -> Key:
    return {"session_id": getattr(history, "session_id", None)}


async def _messages(call: BackendCall, /) -> list[Any]:
    held, session = call.held("histories"), call.key["session_id"]
    # Histories in memory have no id to tell them apart, so only an earlier request's is trusted.
    if session not in held or not (call.recorder and call.recorder.memory.is_carried):
        held[session] = list(await call.load())
    return list(copy.deepcopy(held[session]))


async def _add(call: BackendCall, /, *args: Any, **kwargs: Any) -> None:
    (given,) = *args, *kwargs.values()
    added = list(given) if isinstance(given, Sequence) else [given]
    call.held("histories").get(call.key["session_id"], []).extend(added)


async def _clear(call: BackendCall, /) -> None:
    call.held("histories")[call.key["session_id"]] = []


def patch_histories(module: Any) -> None:
    saves = with_async(
        add_message=Operation("history.add_messages", _session, _add, saves=True),
        add_messages=Operation("history.add_messages", _session, _add, saves=True),
        clear=Operation("history.clear", _session, _clear, saves=True),
    )
    patch_backends(module.BaseChatMessageHistory, saves, "add_messages", "clear")


class _HistoryProxy:
    """Stands in for a history, whose `messages` may be an attribute as well as a property."""

    def __init__(self, history: Any) -> None:
        self._history = history

    def __getattr__(self, name: str) -> Any:
        history = object.__getattribute__(self, "_history")
        return self.get_messages() if name == "messages" else getattr(history, name)

    def get_messages(self) -> Any:
        return self._history.messages

    async def aget_messages(self) -> Any:
        return await self._history.aget_messages()


def _merge_configs(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    config = original(*args, **kwargs)
    if is_watched():
        config["configurable"]["message_history"] = _HistoryProxy(
            config["configurable"]["message_history"]
        )
    return config


def patch_history_runnable(module: Any) -> None:
    messages = Operation("history.messages", _session, _messages, empty=no_items)
    patch_methods(_HistoryProxy, with_async(get_messages=messages))
    patcher.patch(module.RunnableWithMessageHistory, "_merge_configs", _merge_configs)


def _switch_off(base: Any, **results: Any) -> None:
    """A hit would hand the candidate the primary's result, and a save would do the reverse."""

    def patch_class(cls: Any) -> None:
        for name, result in results.items():

            async def later(*_: Any, result: Any = result, **__: Any) -> Any:
                return result()

            patcher.patch(cls, name, lambda *_, result=result, **__: result())
            patcher.patch(cls, f"a{name}", later)

    if process.shadow:
        patcher.each_subclass(base, patch_class)


def patch_model_caches(module: Any) -> None:
    _switch_off(
        module.BaseCache, lookup=types.NoneType, update=types.NoneType, clear=types.NoneType
    )


def patch_node_caches(module: Any) -> None:
    _switch_off(module.BaseCache, get=dict, set=types.NoneType, clear=types.NoneType)
