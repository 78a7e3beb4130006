"""A framework's memory as `state`: loads come from the tape, and saves stay within the run.

A shadow run must read back what it saved. Otherwise code that looks at the state after a step
would get the primary's answer, and the candidate would seem to agree with it.
"""

import copy
import inspect
import types
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from dryrun.codec._exceptions import rebuild
from dryrun.integrations.frameworks import patcher
from dryrun.runtime._code import tool_code
from dryrun.runtime._patching import require
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from dryrun.runtime._tool import Tool
from dryrun.tools._dispatch import acall_tool, call_tool, is_watched

Key = dict[str, Any]

# Set while a backend works. Its calls of its own or another backend's methods are not recorded.
_working: ContextVar[bool] = ContextVar("dryrun_state_working", default=False)


async def from_tape(call: "BackendCall", /, *_: Any, **__: Any) -> Any:
    return await call.load()


async def nothing(call: "BackendCall", /, *_: Any, **__: Any) -> None:
    """For a save that no later load could see."""


def no_items(_: Key) -> list[Any]:
    return []


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    key: Callable[..., Key]  # from the instance and the method's arguments: what is addressed
    in_shadow: Callable[..., Awaitable[Any]] = from_tape  # from a BackendCall and the arguments
    saves: bool = False
    content: Callable[..., Key] | None = None  # of a save, like `key`: what is compared beside it
    may_save: bool = False  # a load whose arguments can hold saves as well
    encode: Callable[[Any], Any] | None = None  # to values that the codec can revive
    restore: Callable[[Any], Any] = lambda value: value  # and back; it gets live values too
    empty: Callable[[Key], Any] = lambda key: None  # for a load that misses a case's tape

    @property
    def tool(self) -> Tool:
        if self.saves:
            return Tool(self.name, "state", saves=True, simulate=lambda _: None)
        # With `merge`, the tape gives the earliest load. The saves are merged in by `in_shadow`.
        return Tool(
            self.name,
            "state",
            encode=self.encode,
            simulate=self.empty,
            merge=lambda loaded, *_: loaded,
        )


class BackendCall:
    """One call of a backend's method. Nothing suspends unless the method is a coroutine."""

    def __init__(
        self, operation: Operation, method: Any, args: tuple[Any, ...], kwargs: Key, waits: bool
    ) -> None:
        self.operation, self.method, self.waits = operation, method, waits
        self.backend, self.args, self.kwargs = args[0], args[1:], kwargs
        self.recorder = current()
        self.key: Key = {}

    def held(self, name: str) -> dict[Any, Any]:
        """Where this run keeps its saves. Outside a run they are dropped."""
        return self.recorder.memory.stores.setdefault(name, {}) if self.recorder else {}

    def taped_keys(self) -> list[Key]:
        """What the primary addressed with this operation."""
        tape = self.recorder.tape if self.recorder else None
        entries = tape.entries(self.operation.name) if tape else []
        return [tape.calls[index].arguments for index in entries if tape]

    def taped_result(self) -> Any:
        """What this save returned to the primary, as plain JSON."""
        tape = self.recorder.tape if self.recorder else None
        index = tape.find_load(self.operation.name, self.key, earliest=True) if tape else None
        return copy.deepcopy(tape.calls[index].result) if tape and index is not None else None

    def raise_as_taped(self) -> None:
        """Fail as this save failed for the primary, if it did."""
        tape = self.recorder.tape if self.recorder else None
        index = tape.find_load(self.operation.name, self.key, earliest=True) if tape else None
        if tape and index is not None and (raised := tape.calls[index].raised):
            raise rebuild(raised)

    def _run(self) -> Any:
        token = _working.set(True)
        try:
            return self.method(self.backend, *self.args, **self.kwargs)
        finally:
            _working.reset(token)

    async def _arun(self) -> Any:
        before = _working.get()
        _working.set(True)
        try:
            return await self.method(self.backend, *self.args, **self.kwargs)
        finally:
            _working.set(before)

    async def real(self) -> Any:
        return await self._arun() if self.waits else self._run()

    async def _dispatch(self, key: Key) -> Any:
        tool = self.operation.tool
        if self.waits:
            return await acall_tool(tool, key, self._arun)
        return call_tool(tool, key, self._run)

    async def load(self, key: Key | None = None) -> Any:
        if self.recorder is None or _working.get():
            return await self.real()
        return self.operation.restore(await self._dispatch(key or self.key))

    def _is_worth_recording(self) -> bool:
        """A graph saves at every step. Only the first save to each key is recorded."""
        if self.recorder is None:
            return False
        if self.operation.content or not self.operation.saves:
            return True
        save = self.operation.name, repr(self.key)
        with self.recorder.lock:
            is_first = save not in self.recorder.recorded_saves
            self.recorder.recorded_saves.add(save)
        return is_first

    def _arguments(self) -> Key:
        content = self.operation.content
        return self.key | content(self.backend, *self.args, **self.kwargs) if content else self.key

    async def live(self) -> Any:
        recorded = None
        with process.guard("state"):
            self.key = self.operation.key(self.backend, *self.args, **self.kwargs)
            recorded = self._arguments() if self._is_worth_recording() else None
        return await (self.real() if recorded is None else self._dispatch(recorded))

    async def shadow(self) -> Any:
        self.key = self.operation.key(self.backend, *self.args, **self.kwargs)
        if self.operation.saves and self._is_worth_recording():
            call_tool(self.operation.tool, self._arguments(), lambda: None)
        return await self.operation.in_shadow(self, *self.args, **self.kwargs)


def finish(coroutine: Any) -> Any:
    """The result of a coroutine that never suspends, so that one body serves sync and async."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise RuntimeError("a synchronous method tried to wait")


def patch_methods(cls: Any, operations: Mapping[str, Operation]) -> None:
    """Patch those of the methods that `cls` has."""
    for name, operation in operations.items():
        if callable(method := getattr(cls, name, None)):
            waits = any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method))))
            patcher.patch(cls, name, _around(operation, waits or name[1:] in operations))


def _around(operation: Operation, waits: bool) -> Callable[..., Any]:
    def around(method: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Even while a backend works, since that flag leaks into the tasks that it starts.
        must_hold = process.shadow and (operation.saves or operation.may_save)
        if not is_watched() or (_working.get() and not must_hold):
            return method(*args, **kwargs)
        tool_code.note(operation.name, types.MethodType(method, args[0]))
        call = BackendCall(operation, method, args, kwargs, waits)
        steps = call.shadow() if process.shadow else call.live()
        return steps if waits else finish(steps)

    return around


def patch_backends(base: Any, operations: Mapping[str, Operation], *needed: str) -> None:
    """Patch every subclass of `base`, which must still have the `needed` methods."""
    for name in needed:
        require(base, name)
    patcher.each_subclass(base, lambda cls: patch_methods(cls, operations))


def with_async(**operations: Operation) -> dict[str, Operation]:
    """LangChain's convention: `put` has a twin, `aput`."""
    return operations | {f"a{name}": operation for name, operation in operations.items()}
