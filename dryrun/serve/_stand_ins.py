"""An entry's arguments onto the wire and back, with stand-ins for those that are not data."""

import contextlib
import copy
import dataclasses
import inspect
import itertools
import re
import types
from collections.abc import Generator, Iterator
from typing import Any

from dryrun.codec._objects import Instance, flatten, restore
from dryrun.codec._passive import attributes_of, defines, entries_of, is_own_class, is_row
from dryrun.codec._values import OPAQUE, Encoder, imported_class, name_of
from dryrun.runtime._process import log, process
from dryrun.runtime._recorder import Recorder
from dryrun.tools._caller import without_secrets
from dryrun.tools._dispatch import copy_arguments
from shadow_core.run import Call
from shadow_core.secret_names import is_secret_field

_ROUTINES = (types.FunctionType, types.MethodType, types.BuiltinFunctionType)
_DEEPEST = 4
_LONGEST_NAME = 64
_UUID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_MOST_VALUES = 300  # of one library's object, which may lead to all that its client has cached
_CONNECTIONS = ("client", "connection", "channel", "session", "bot", "app", "application", "pool")


@dataclasses.dataclass(slots=True)
class Foreign:
    """A library's object, such as a chat message or a queue's channel: its data, and no more."""

    cls: str
    attributes: dict[str, Any]


def packed(value: Any, package: str) -> Any:
    """A copy that the codec can write and revive."""
    flat = flatten(value, lambda cls: is_row(cls) or is_own_class(cls, package))
    return _with_foreigners(flat, 0, None)


def _with_foreigners(value: Any, depth: int, budget: Iterator[int] | None) -> Any:
    cls = type(value)
    if budget and next(budget) > _MOST_VALUES:
        return None
    if cls in (str, int, float, bool, bytes) or value is None:
        return value
    if issubclass(cls, dict) and (entries := entries_of(value)) is not None:
        items = itertools.islice(entries.items(), _MOST_VALUES if budget else None)
        return {key: _with_foreigners(item, depth, budget) for key, item in items}
    if cls in (list, tuple):
        items = value[:_MOST_VALUES] if budget else value
        return cls(_with_foreigners(item, depth, budget) for item in items)
    if cls is Instance:
        inner = _with_foreigners(value.attributes, depth, budget)
        return Instance(value.cls, without_secrets(inner, []))
    encoder = Encoder(process.settings.limits.max_value_bytes)
    encoder.encode(value)
    if OPAQUE not in encoder.types.values():
        return value
    budget = budget or itertools.count()
    found = _data_of(value) if depth < _DEEPEST else {}
    inner = {name: _with_foreigners(item, depth + 1, budget) for name, item in found.items()}
    return Foreign(name_of(cls), without_secrets(inner, []))


def _data_of(value: Any) -> dict[str, Any]:
    if any(cls.__module__ == "celery.app.task" for cls in type(value).__mro__):
        if not hasattr(value, "request"):  # the request itself
            return {"id": value.id, "retries": value.retries}
        return {"name": value.name, "max_retries": value.max_retries, "request": value.request}
    if type(value) in _ROUTINES or type(value).__name__.lower().endswith(("client", "connection")):
        return {}
    return {
        name: item
        for name, item in attributes_of(value).items()
        if not name.startswith("_")
        and type(item) not in _ROUTINES
        and (name not in _CONNECTIONS or issubclass(type(item), str | int) or _has_id(item))
        and not (is_secret_field(name) and not issubclass(type(item), str))
    }


def _has_id(value: Any) -> bool:
    return "id" in attributes_of(value) or defines(type(value), "id")


def unpacked(value: Any, recorder: Recorder, name: str = "") -> Any:
    """`name` is the way to the value from the entry's parameters, such as `message.channel`."""
    return restore(_with_stand_ins(value, recorder, name))


def _with_stand_ins(value: Any, recorder: Recorder, name: str) -> Any:
    if type(value) is dict:
        return {
            key: _with_stand_ins(item, recorder, _step(name, key)) for key, item in value.items()
        }
    if type(value) in (list, tuple):
        return type(value)(_with_stand_ins(item, recorder, name) for item in value)
    if isinstance(value, Foreign):
        recorder.run.stand_in_calls = recorder.run.stand_in_calls or []
        attributes = unpacked(value.attributes, recorder, name)
        return StandIn(recorder, name, imported_class(value.cls), attributes)
    if isinstance(value, Instance):
        return Instance(value.cls, _with_stand_ins(value.attributes, recorder, name))
    return value


def _step(name: str, key: Any) -> str:
    """A key that is data, such as an id, would give each request's calls a name of their own."""
    step = key if isinstance(key, str) and key.isidentifier() else "item"
    return f"{name}.{step}"[-_LONGEST_NAME:].lstrip(".")


def _record(recorder: Recorder, name: str, arguments: dict[str, Any]) -> None:
    process.count("calls_on_stand_ins")
    named = {k: v._dryrun_name if type(v) is StandIn else v for k, v in arguments.items()}
    call = Call(name, copy_arguments(named, recorder), source="simulated")
    # The diff passes over a random id, unless it came with the request, as a chat's may.
    body = (recorder.envelope and recorder.envelope.request.body) or b""
    call.result = [each for each in _UUID.findall(str(call.arguments)) if each.encode() in body]
    with recorder.lock:
        calls = recorder.run.stand_in_calls
        if recorder.closed or calls is None:
            # Like a late write, it is caused by a request, and yet in no comparison.
            if not recorder.stopped and process.count("writes_after_a_run") == 1:
                log.warning("%r was called after its run had ended: not compared", name)
        elif len(calls) >= recorder.limits.max_calls:
            recorder.hit("max_calls")
        else:
            calls.append(call)


class StandIn:
    """Has the data of the primary's object. A call of it or of a method is only recorded."""

    # Not among its data, so that the codec never follows them.
    __slots__ = ("__dict__", "__weakref__", "_dryrun_class", "_dryrun_name", "_dryrun_recorder")

    def __init__(
        self,
        recorder: Recorder,
        name: str,
        cls: type | None = None,
        attributes: dict[str, Any] | None = None,
    ) -> None:
        self._dryrun_recorder, self._dryrun_name, self._dryrun_class = recorder, name, cls
        vars(self).update(attributes or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name.startswith("_"):
            return None  # as a property's cache is before its first use
        found = inspect.getattr_static(self._dryrun_class, name, None)
        if isinstance(found, property) and found.fget:
            with contextlib.suppress(Exception):
                return found.fget(self)
        return StandIn(self._dryrun_recorder, _step(self._dryrun_name, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):  # as in `ticket.status = "closed"`, before `ticket.save()`
            _record(self._dryrun_recorder, _step(self._dryrun_name, name), {"value": value})
        object.__setattr__(self, name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> "StandIn":
        arguments = {str(place): value for place, value in enumerate(args)} | kwargs
        _record(self._dryrun_recorder, self._dryrun_name, arguments)
        return StandIn(self._dryrun_recorder, self._dryrun_name)

    def __deepcopy__(self, memo: dict[int, Any]) -> "StandIn":
        """The copy belongs to the same run."""
        same = memo[id(self)] = StandIn(
            self._dryrun_recorder, self._dryrun_name, self._dryrun_class
        )
        vars(same).update(copy.deepcopy(vars(self), memo))
        return same

    def __await__(self) -> Generator[None, None, "StandIn"]:
        yield from ()
        return self

    def __getitem__(self, key: Any) -> "StandIn":
        """The key may choose where a later call goes, as in `bot.channels[name].send(text)`."""
        return StandIn(self._dryrun_recorder, _step(self._dryrun_name, None))(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __enter__(self) -> "StandIn":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    async def __aenter__(self) -> "StandIn":
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    def __repr__(self) -> str:
        return "<stand-in>"
