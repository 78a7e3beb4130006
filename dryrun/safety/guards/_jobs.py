"""Handing a job or a message to a queue is an effect, recorded and compared like any write.

This is the one part of the guards that a live process has, since the primary's hand-offs are
what the candidate's are compared with. It acts there only in a request that is being recorded.
"""

import contextlib
import inspect
import json
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from dryrun.runtime._patching import harmless_if_live
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from dryrun.runtime._tool import Tool
from dryrun.safety.guards._rules import is_async, is_private, patch
from dryrun.tools._decorators import declared
from dryrun.tools._dispatch import acall_tool, call_tool
from dryrun.tools._signature import Signature

_in_private_hand_off: ContextVar[bool] = ContextVar("dryrun_private_hand_off", default=False)


@dataclass(slots=True)
class HandOff:
    name: str
    arguments: dict[str, Any]
    # What the library would return, given the id that the primary's job got, or None.
    handle: Callable[[str | None], Any] = lambda _: None
    id_of: Callable[[Any], str | None] = lambda _: None  # from what the library returned
    broker: Callable[[], str] = lambda: ""  # its URL, for the allowlist

    @property
    def tool(self) -> Tool:
        return Tool(
            self.name,
            "write",
            encode=lambda handle: self.id_of(handle) if handle is not None else None,
            decode=lambda job_id: self.handle(job_id if isinstance(job_id, str) else None),
            simulate=lambda _: self.handle(None),
        )

    @property
    def is_private(self) -> bool:
        return process.shadow and is_private(self.broker())

    def run(self, send: Callable[[], Any]) -> Any:
        if not self.is_private:
            return call_tool(self.tool, self.arguments, send)
        call_tool(Tool(self.name, "write"), self.arguments, lambda: None)  # to be compared
        token = _in_private_hand_off.set(True)
        try:
            return send()
        finally:
            _in_private_hand_off.reset(token)

    async def arun(self, send: Callable[[], Any]) -> Any:
        if not process.shadow:
            return await acall_tool(self.tool, self.arguments, send)
        if not self.is_private:  # not `acall_tool`, which would await a handle that is a future
            return call_tool(self.tool, self.arguments, send)
        call_tool(Tool(self.name, "write"), self.arguments, lambda: None)
        token = _in_private_hand_off.set(True)
        try:
            return await send()
        finally:
            _in_private_hand_off.reset(token)


def is_watching() -> bool:
    if process.shadow:
        return process.instrumented and not _in_private_hand_off.get()
    return current() is not None


def hands_off(owner: Any, name: str, describe: Callable[..., HandOff]) -> None:
    """Make a method an effect. `describe` takes the method's arguments."""
    awaits = is_async(getattr(owner, name))

    def around(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        job = None
        if is_watching():
            with harmless_if_live("job"):
                job = describe(*args, **kwargs)
        if job is None:
            return original(*args, **kwargs)
        return (job.arun if awaits else job.run)(lambda: original(*args, **kwargs))

    patch(owner, name, around)


def payload(body: Any) -> Any:
    """A message's JSON as its values, so that the diff's rules can reach its fields."""
    if isinstance(body, bytes | bytearray | memoryview):
        try:
            body = bytes(body).decode()
        except UnicodeDecodeError:
            return bytes(body)
    if isinstance(body, str) and body.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(body)
    return body


def named_arguments(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """A job's arguments by name, or else by position where they do not fit its function."""
    # A declared function has a signature that leaves out what its author said to `omit`.
    signature = getattr(getattr(declared(function), "validate", None), "__self__", None)
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(signature, Signature) and inspect.ismethod(function):
            task = next(iter(signature.parameters))  # Celery's `bind=True`
            named = signature.bind((function.__self__, *args), dict(kwargs))
            return {name: value for name, value in named.items() if name != task}
        if not isinstance(signature, Signature):
            signature = Signature(function, "job", ())
        named = signature.bind(tuple(args), dict(kwargs))
        if named.mismatch is None:
            return dict(named)
    return ({"args": list(args)} if args else {}) | dict(kwargs)
