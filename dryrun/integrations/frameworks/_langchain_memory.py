"""LangChain's message histories, as state, and the caches that production may share."""

import types
from typing import Any

from dryrun.integrations.frameworks import patcher
from dryrun.integrations.frameworks._state import (
    Key,
    Operation,
    no_items,
    nothing,
    patch_backends,
    patch_methods,
    with_async,
)
from dryrun.runtime._process import process
from dryrun.tools._dispatch import is_watched


def _session(history: Any, /, *_: Any, **__: Any) -> Key:
    return {"session_id": getattr(history, "session_id", None)}


def patch_histories(module: Any) -> None:
    saves = with_async(
        add_message=Operation("history.add_messages", _session, nothing, saves=True),
        add_messages=Operation("history.add_messages", _session, nothing, saves=True),
        clear=Operation("history.clear", _session, nothing, saves=True),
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
    messages = Operation("history.messages", _session, empty=no_items)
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
