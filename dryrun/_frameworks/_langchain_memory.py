"""LangChain's message histories, as state, and the caches that production may share."""

import types
from typing import Any

from dryrun._frameworks._patching import each_subclass, patch
from dryrun._frameworks._state import (
    Key,
    Operation,
    cover_backends,
    cover_methods,
    nothing,
    with_async,
)
from dryrun._process import process


def _session(history: Any, /, *_: Any, **__: Any) -> Key:
    return {"session_id": getattr(history, "session_id", None)}


def cover_histories(module: Any) -> None:
    saves = with_async(
        add_message=Operation("history.add_messages", _session, nothing, saves=True),
        add_messages=Operation("history.add_messages", _session, nothing, saves=True),
        clear=Operation("history.clear", _session, nothing, saves=True),
    )
    cover_backends(module.BaseChatMessageHistory, saves, "add_messages", "clear")


class _Loader:
    """`messages` is an attribute in one history and a property in the next."""

    def __init__(self, history: Any) -> None:
        self.history = history

    def load(self) -> Any:
        return self.history.messages

    async def aload(self) -> Any:
        return await self.history.aget_messages()


cover_methods(
    _Loader, with_async(load=Operation("history.messages", lambda loader: _session(loader.history)))
)


def _enter(original: Any, runnable: Any, value: Any, config: Any) -> Any:
    messages = _Loader(config["configurable"]["message_history"]).load()
    return original(runnable, value, _with_history(config, messages=messages))


def _aenter(original: Any, runnable: Any, value: Any, config: Any) -> Any:
    load = _Loader(config["configurable"]["message_history"]).aload
    return original(runnable, value, _with_history(config, aget_messages=load))


def _with_history(config: Any, **history: Any) -> Any:
    loaded = {"message_history": types.SimpleNamespace(**history)}
    return config | {"configurable": config["configurable"] | loaded}


def cover_history_runnable(module: Any) -> None:
    patch(module.RunnableWithMessageHistory, "_enter_history", _enter, "config")
    patch(module.RunnableWithMessageHistory, "_aenter_history", _aenter, "config")


def _switch_off(base: Any, **results: Any) -> None:
    """A hit would hand the candidate the primary's result, and a save would do the reverse."""

    def cover(cls: Any) -> None:
        for name, result in results.items():

            async def later(*_: Any, result: Any = result, **__: Any) -> Any:
                return result()

            patch(cls, name, lambda *_, result=result, **__: result())
            patch(cls, f"a{name}", later)

    if process.shadow:
        each_subclass(base, cover)


def cover_model_caches(module: Any) -> None:
    _switch_off(
        module.BaseCache, lookup=types.NoneType, update=types.NoneType, clear=types.NoneType
    )


def cover_node_caches(module: Any) -> None:
    _switch_off(module.BaseCache, get=dict, set=types.NoneType, clear=types.NoneType)
