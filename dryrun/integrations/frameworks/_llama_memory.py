"""LlamaIndex's chat stores and long-term memory, as state.

An agent saves the user's message before it first loads the history. The tape holds the history
without what the primary had added, so a replay's own messages take that place.
"""

import copy
import functools
import inspect
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from dryrun.integrations.frameworks import patcher
from dryrun.integrations.frameworks._state import (
    Key,
    Operation,
    finish,
    no_items,
    nothing,
    patch_methods,
)
from dryrun.runtime._patching import require
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from dryrun.tools._dispatch import acall_tool, call_tool, is_watched

Rows = list[tuple[Any, str]]  # each message with its status

_LOAD = Operation("chat_store.get_messages", dict, empty=no_items).tool
_SAVE = Operation("chat_store.save", dict, saves=True).tool
_READS = ("get_messages", "count_messages")
_SAVES = (
    *("add_message", "add_messages", "set_messages", "delete_messages", "delete_message"),
    *("delete_last_message", "delete_oldest_messages", "archive_oldest_messages"),
)
_ADDS = ("add_message", "add_messages")

_working: ContextVar[bool] = ContextVar("dryrun_chat_store_working", default=False)
# Session ids that LlamaIndex made up, which differ in every process.
_by_generated_id: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


@dataclass
class _ChatHistory:
    """One key of one store, within one run."""

    stores: list[Any]  # the store and its copies, held so that their ids stay their own
    address: Key
    added: int = 0
    saved: bool = False
    replaced: bool = False  # what was stored before the run no longer matters
    loaded: dict[str | None, list[Any]] = field(default_factory=dict)  # by status
    edits: list[Callable[[Rows], Rows]] = field(default_factory=list)


def _is_simple(store: Any) -> bool:
    cls = type(store)
    return cls.__name__ == "SimpleChatStore" and cls.__module__.startswith("llama_index.core.")


def _in_memory(store: Any) -> dict[str, list[Any]]:
    return store.store if _is_simple(store) else {}


def _history(store: Any, key: str) -> _ChatHistory:
    recorder = current()
    stores = recorder.memory.stores if recorder else {}
    known: dict[Any, _ChatHistory] = stores.setdefault("chats", {})
    # A workflow restores its memory as a copy each time that its context is used again.
    if (id(store), key) not in known and (messages := _in_memory(store).get(key)):
        for (_, other), history in list(known.items()):
            if other == key and _in_memory(history.stores[-1]).get(key) == messages:
                history.stores.append(store)
                known[id(store), key] = history
                break
    if (id(store), key) not in known:
        # Every agent's default memory has the same key, so they are told apart by order of use.
        name = None if key in _by_generated_id else key
        earlier = len({id(each) for each in known.values() if each.address["key"] == name})
        known[id(store), key] = history = _ChatHistory([store], {"key": name, "store": earlier})
        if (carried := stores.get("chat rows", {}).get(repr(history.address))) is not None:
            history.replaced, history.edits = True, [lambda _: carried]
    return known[id(store), key]


class _StoreCall:
    """Nothing suspends unless the method is a coroutine."""

    def __init__(self, action: str, method: Any, args: Any, kwargs: Any) -> None:
        self._action, self._method = action, functools.partial(method, *args, **kwargs)
        self._waits = inspect.iscoroutinefunction(method)
        bound = inspect.signature(method).bind(*args, **kwargs)
        bound.apply_defaults()
        self._store, self._key, *self._values = bound.arguments.values()
        self._given = bound.arguments
        status = self._given.get("status", "active")
        self._status: str | None = getattr(status, "value", status)
        self._history = _history(self._store, self._key)
        # The simple store hands out its own messages, and agents change them in place.
        self._copied: Callable[[Any], list[Any]] = (
            list if _is_simple(self._store) else copy.deepcopy
        )

    async def real(self) -> Any:
        before = _working.get()
        _working.set(True)
        try:
            return await self._method() if self._waits else self._method()
        finally:
            _working.set(before)

    def _note_save(self) -> None:
        history = self._history
        if not history.saved:
            history.saved = True
            call_tool(_SAVE, history.address, lambda: None)
        history.added += len(self._messages()) if self._action in _ADDS else 0
        history.replaced |= self._action in ("set_messages", "delete_messages")

    def _messages(self) -> list[Any]:
        return [self._values[0]] if self._action == "add_message" else list(self._values[0])

    async def live(self) -> Any:
        result, history = await self.real(), self._history
        with process.guard("state"):
            is_whole = not (self._given.get("limit") or self._given.get("offset"))
            if self._action in _SAVES:
                self._note_save()
            elif self._action == "get_messages" and is_whole and self._must_load():
                added = 0 if self._status == "archived" else history.added
                history.loaded[self._status] = []
                earlier = list(result)[: max(0, len(result) - added)]
                call_tool(_LOAD, history.address | {"status": self._status}, lambda: earlier)
        return result

    def _must_load(self) -> bool:
        return not self._history.replaced and self._status not in self._history.loaded

    async def shadow(self) -> Any:
        result = await self._held()
        # For copies of the store to start from. No replay reads it, since loads are on the tape.
        _in_memory(self._store)[self._key] = [message for message, _ in self._rows("active")]
        if recorder := current():  # for a later replay, which `_history` begins with them
            carried = recorder.memory.stores.setdefault("chat rows", {})
            carried[repr(self._history.address)] = self._rows("active")
        return result

    async def _held(self) -> Any:
        history = self._history
        if self._action in _SAVES:
            # A removal that came before any load is already in what the primary then loaded.
            is_taped = not (history.loaded or history.edits or history.replaced)
            self._note_save()
            before = self._rows("active")
            if not is_taped or history.replaced or self._action in _ADDS:
                history.edits.append(self._edit())
            after = {id(message) for message, status in self._rows("active") if status == "active"}
            gone = [m for m, status in before if status == "active" and id(m) not in after]
            if self._action in ("delete_message", "delete_last_message"):
                return gone[0] if gone else None
            return None if self._action in (*_ADDS, "set_messages") else gone
        if self._must_load():
            history.loaded[self._status] = await self._load()
        rows = self._rows(self._status)
        found = [message for message, status in rows if self._status in (None, status)]
        found = found[self._given.get("offset") :][: self._given.get("limit")]
        return len(found) if self._action == "count_messages" else self._copied(found)

    async def _load(self) -> list[Any]:
        if self._action == "count_messages":
            status = self._given.get("status")
            await self._store.get_messages(self._key, status=status)
            return self._history.loaded.get(self._status, [])
        key = self._history.address | {"status": self._status}
        _in_memory(self._store).pop(
            self._key, None
        )  # what replays left there, should the tape miss
        if self._waits:
            return list(await acall_tool(_LOAD, key, self.real))
        return list(call_tool(_LOAD, key, lambda: finish(self.real())))

    def _rows(self, status: str | None) -> Rows:
        rows = [(message, status or "active") for message in self._history.loaded.get(status, ())]
        return functools.reduce(lambda rows, edit: edit(rows), self._history.edits, rows)

    def _edit(self) -> Callable[[Rows], Rows]:
        action, status = self._action, self._status
        if action in (*_ADDS, "set_messages"):
            new = [(message, status or "active") for message in self._copied(self._messages())]
            return lambda rows: rows + new if action in _ADDS else new
        if action == "delete_messages":
            everything = self._given.get("status") is None
            return lambda rows: [row for row in rows if not (everything or row[1] == status)]

        def edit(rows: Rows) -> Rows:
            active = [index for index, row in enumerate(rows) if row[1] == "active"]
            if action == "delete_last_message":
                chosen = active[-1:]
            else:
                number = self._values[0]
                chosen = active[number:][:1] if action == "delete_message" else active[:number]
            if action == "archive_oldest_messages":
                return [(m, "archived" if i in chosen else s) for i, (m, s) in enumerate(rows)]
            return [row for index, row in enumerate(rows) if index not in chosen]

        return edit


def _around(action: str, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    must_hold = process.shadow and action in _SAVES
    if not is_watched() or (_working.get() and not must_hold):
        return method(*args, **kwargs)
    if current() is None and (not must_hold or _is_simple(args[0])):
        return method(*args, **kwargs)
    try:
        call = _StoreCall(action, method, args, kwargs)
    except Exception:
        if process.shadow:
            raise
        return method(*args, **kwargs)  # which says what is wrong with the arguments
    steps = call.shadow() if process.shadow else call.live()
    return steps if inspect.iscoroutinefunction(method) else finish(steps)


def _patch_store(cls: Any) -> None:
    for action in (*_READS, *_SAVES):
        for name in (action, f"a{action}", f"async_{action}"):
            if hasattr(cls, name):
                patcher.patch(cls, name, functools.partial(_around, action))


def patch_stores(module: Any) -> None:
    base = getattr(module, "BaseChatStore", None) or require(module, "AsyncDBChatStore")
    for name in ("get_messages", "add_message", "set_messages"):
        require(base, name)
    patcher.each_subclass(base, _patch_store)


def _from_defaults(original: Any, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_named = args[0] if args else kwargs.get("session_id")
    return (
        original(cls, *args, **kwargs)
        if is_named
        else _with_generated_id(original, cls, args, kwargs)
    )


def _with_generated_id(original: Any, cls: Any, args: Any, kwargs: Any) -> Any:
    memory = original(cls, *args, **kwargs)
    with process.guard("state"):
        _by_generated_id[memory.session_id] = memory
    return memory


def _block(block: Any, /, *_: Any, **__: Any) -> Key:
    return {"name": block.name}


def patch_memory(module: Any) -> None:
    operations = {
        "_aget": Operation("memory_block.get", _block, empty=lambda _: ""),
        "_aput": Operation("memory_block.put", _block, nothing, saves=True),
    }

    def patch_class(cls: Any) -> None:
        if cls.__name__ != "StaticMemoryBlock":  # its text is the agent's code, and under test
            patch_methods(cls, operations)

    patcher.patch(module.Memory, "from_defaults", _from_defaults, "session_id")
    patcher.each_subclass(require(module, "BaseMemoryBlock"), patch_class)


def patch_vector_memory(module: Any) -> None:
    def searched(_: Any, /, input: str | None = None, *__: Any, **___: Any) -> Key:
        return {"input": input}

    save = Operation("vector_memory.save", lambda *_, **__: {}, nothing, saves=True)
    load = Operation("vector_memory.get", searched, empty=no_items)
    patch_methods(module.VectorMemory, {"get": load, "put": save, "set": save, "reset": save})
