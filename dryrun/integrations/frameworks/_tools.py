"""What the adapters share about tools."""

import contextlib
import functools
import inspect
import json
import typing
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from dryrun.runtime._code import tool_code
from dryrun.runtime._process import process
from dryrun.tools._coverage import note_covered, note_recorded_as
from dryrun.tools._decorators import declared

_offer: ContextVar[tuple[str, object]] = ContextVar("dryrun_offer", default=("", None))


def list_tool(name: str, function: Any, origin: str) -> None:
    """List a tool in the handshake, unless a decorator has, under its own name."""
    if decorated := declared(function):
        note_recorded_as(name, decorated.name)
    else:
        process.register(name, None, origin)
        tool_code.note(name, function)


def return_type(function: Any) -> Any:
    """Only a shadow process needs it, to decode and simulate results."""
    if function is None or not process.shadow:
        return Any
    while isinstance(function, functools.partial):
        function = function.func
    try:
        function = inspect.unwrap(function)
        # On its own, since a parameter's type may be imported for type checkers only.
        holder: Any = lambda: None  # noqa: E731
        holder.__annotations__ = {"return": function.__annotations__["return"]}
        return typing.get_type_hints(holder, function.__globals__)["return"]
    except Exception:
        return Any


def mentions(annotation: Any, *class_names: str) -> bool:
    cls = typing.get_origin(annotation) or annotation
    return getattr(cls, "__name__", None) in class_names or any(
        mentions(part, *class_names) for part in typing.get_args(annotation)
    )


def parsed_arguments(text: Any) -> Any:
    """A model's arguments, or its text where that is not JSON."""
    try:
        return json.loads(text or "{}")
    except (ValueError, TypeError, RecursionError):
        return text


async def awaited_if_needed(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


@contextlib.contextmanager
def offered_as(name: str, mark: object = None) -> Iterator[None]:
    """Tells the layers below by what name the model called a tool. `mark` says which tool."""
    note_covered(name)
    before, offer = _offer.get(), (name, mark)
    _offer.set(offer)
    try:
        yield
    finally:
        # Not reset(): an abandoned coroutine is closed in another context, where that raises.
        if _offer.get() is offer:
            _offer.set(before)


def offered_name(own: str, mark: object = None) -> str:
    """The model's name for the tool called `own`, if it is the one that the model called.

    A call of any other tool must not borrow that name, which may be listed as a read.
    """
    name, offered_mark = _offer.get()
    is_that_tool = name.endswith(own) if mark is None else mark is offered_mark
    return name if is_that_tool else own
