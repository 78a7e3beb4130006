"""Values as JSON, and back in their own types.

The JSON stays plain, for people and the diff to read. What it cannot say (a tuple, a Decimal, a
pydantic model) is noted beside it, by place. A class is only ever looked up among those that the
process has already imported, and only plain kinds of data are built.
"""

import base64
import contextlib
import dataclasses
import datetime
import decimal
import enum
import functools
import hashlib
import inspect
import itertools
import json
import marshal
import math
import pathlib
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from types import MemberDescriptorType
from typing import Any, TypeVar, get_args

from dryrun.codec._contents import contents_of
from dryrun.codec._models import Detacher, Withheld, is_built_in
from dryrun.codec._passive import (
    attributes_of,
    defines,
    entries_of,
    is_model,
    is_own_class,
    is_row,
    items_of,
    left_in,
)
from shadow_core.record import Json
from shadow_core.secret_names import names_a_secret

MAX_DEPTH = 48
OPAQUE = "opaque"
_INT_KEYS = "int-keys"
_NODE_BYTES = 8
_FIELD_BYTES = 16
_MANY_ITEMS = 32  # from here on, a container is copied in slices
_SLICE_BYTES = 2**15  # also how much is copied between two looks at the clock
_SCALARS = frozenset({int, bool, type(None)})
_ITERATOR = "iterator"
_OBJECT_BYTES = 2**15  # a larger object is a service or a cache, and no value

Place = tuple["Place", str | int] | None  # the parent's place and the step from there

# A subclass comes before its base: datetime before date.
_AS_TEXT: list[tuple[type, Callable[[Any], str], Callable[[Any, str], Any]]] = [
    (bytes, lambda v: base64.b64encode(v).decode(), lambda _, text: base64.b64decode(text)),
    (datetime.datetime, lambda v: v.isoformat(), lambda cls, text: cls.fromisoformat(text)),
    (datetime.date, lambda v: v.isoformat(), lambda cls, text: cls.fromisoformat(text)),
    (datetime.time, lambda v: v.isoformat(), lambda cls, text: cls.fromisoformat(text)),
    (datetime.timedelta, lambda v: str(v.total_seconds()), lambda cls, text: cls(0, float(text))),
    (decimal.Decimal, str, lambda cls, text: cls(text)),
    (uuid.UUID, str, lambda cls, text: cls(text)),
    (pathlib.PurePath, str, lambda cls, text: cls(text)),
    (float, str, lambda _, text: float(text)),  # nan and the infinities
]
_TO_TEXT = {cls: to_text for cls, to_text, _ in _AS_TEXT}


class TooLarge(Exception):
    """A value is past the size or depth that may be recorded."""


class TooSlow(TooLarge):
    """Copying a value takes longer than a user's request may be held up."""


# Our own classes are on tapes too. Their stored names must not change when their modules move.
_STORED_MODULES = {
    "dryrun.codec._objects": "dryrun._objects",
    "dryrun.integrations.frameworks._graph_values": "dryrun._frameworks._graph_values",
    "dryrun.serve._stand_ins": "dryrun._stand_ins",
}
_REAL_MODULES = {stored: real for real, stored in _STORED_MODULES.items()}


def name_of(cls: type) -> str:
    return f"{_STORED_MODULES.get(cls.__module__, cls.__module__)}:{cls.__qualname__}"


def imported_class(name: str) -> type | None:
    """The class that `name_of` named. It reads namespaces only, so no lazy import is set off."""
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(_REAL_MODULES.get(module, module))
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _is_untyped(annotation: Any) -> bool:
    """Whether it leaves the class of some value unsaid."""
    if isinstance(annotation, TypeVar) or annotation in (Any, object, list, tuple, dict):
        return True
    return any(map(_is_untyped, get_args(annotation)))


@functools.lru_cache(maxsize=1024)
def _untyped_fields(cls: Any) -> dict[str, str]:
    """The fields in which a model cannot restore another model, and their names in its JSON."""
    return {
        name: field.serialization_alias or name
        for name, field in cls.model_fields.items()
        if _is_untyped(field.annotation)
    }


def _key(place: Place) -> str:
    if place is None:
        return ""
    return _key(place[0]) + "/" + str(place[1]).replace("~", "~0").replace("/", "~1")


class Encoder:
    """Takes a deep copy of one value as JSON, within `limit` bytes and `seconds` of CPU.

    It never consumes, loads or changes the value. With `opens`, an ordinary object that holds only
    data is shown as its attributes, so that two calls' arguments can be told apart.
    """

    __slots__ = ("_check_at", "_clock", "_opens", "_seconds", "_spent", "limit", "size", "types")

    def __init__(
        self, limit: float = math.inf, seconds: float = math.inf, *, opens: bool = False
    ) -> None:
        self._opens = opens
        self.limit = limit
        self.size = 0
        self.types: dict[str, str] = {}
        self._seconds = seconds
        self._spent = 0.0
        self._clock: float | None = None  # not read for a small value
        self._check_at = min(limit, _SLICE_BYTES)

    def encode(self, value: Any, place: Place = None, depth: int = 0) -> Json:
        """This is most of what recording costs, so scalars inside a container take no call."""
        cls, size = type(value), _NODE_BYTES
        if depth > MAX_DEPTH:
            raise TooLarge
        copy: Any
        if (cls is dict or cls is list) and len(value) > _MANY_ITEMS:
            copy = self._in_slices(value, place, depth)
        elif cls is dict:
            copy = value.copy()
            for key, item in copy.items():
                if type(key) is not str:
                    return self.encode(self._with_text_keys(value, place), place, depth)
                kind = type(item)
                if kind is str:
                    size += len(item)
                elif kind not in _SCALARS and (kind is not float or item - item):  # nan, inf
                    copy[key] = self.encode(item, (place, key), depth + 1)
            size += len(copy) * _FIELD_BYTES
        elif cls is list:
            size += len(value) * _NODE_BYTES
            copy = [
                item if type(item) in _SCALARS else self.encode(item, (place, index), depth + 1)
                for index, item in enumerate(value)
            ]
        elif cls is str:
            copy, size = value, len(value)
        elif cls in _SCALARS:
            copy = value
        elif issubclass(cls, float) and math.isfinite(value):
            copy = float.__float__(value)
        else:
            copy = self._typed(value, place, depth)
        self.size += size
        if self.size > self._check_at:
            self._check()
        return copy

    def _check(self) -> None:
        if self.size > self.limit:
            raise TooLarge
        self._check_at = min(self.limit, self.size + _SLICE_BYTES)
        now = time.thread_time()
        # One long step is a garbage collection, which the process had coming anyway.
        self._spent += min(now - (self._clock or now), self._seconds / 3)
        self._clock = now
        if self._spent > self._seconds:
            raise TooSlow

    def _in_slices(self, value: Any, place: Place, depth: int) -> Json:
        """Rows are mostly plain JSON already, and compiled code copies those far faster."""
        if self.size + len(value) > self.limit:
            raise TooLarge
        is_dict = type(value) is dict
        value = value.copy()  # another thread may be changing it
        if is_dict and set(map(type, value)) != {str}:
            value = self._with_text_keys(value, place)
        copy: Any = {} if is_dict else []
        items = iter(value.items() if is_dict else value)
        count, is_plain = 1, False  # the first item is walked, which checks its depth
        while part := type(value)(itertools.islice(items, count)):
            size, notes = self.size, len(self.types)
            if is_plain and (copied := _plain_copy(part)):
                part, self.size = copied[0], size + copied[1]
            else:
                steps = part.items() if is_dict else enumerate(part, len(copy))
                walked = [self.encode(item, (place, step), depth + 1) for step, item in steps]
                part = dict(zip(part, walked, strict=True)) if is_dict else walked
                self.size += len(part) * _NODE_BYTES
                is_plain = len(self.types) == notes
            if is_dict:
                copy.update(part)
            else:
                copy += part
            if self.size > self._check_at:
                self._check()
            count = max(1, min(8 * count, count * _SLICE_BYTES // (self.size - size)))
        return copy

    def _with_text_keys(self, value: dict[Any, Any], place: Place) -> dict[str, Any]:
        if not all(issubclass(type(key), str) for key in value):
            whole = all(type(key) is int for key in value)
            self.types[_key(place)] = _INT_KEYS if whole else OPAQUE
        return {str(Encoder(self.limit).encode(key)): item for key, item in value.items()}

    def _typed(self, value: Any, place: Place, depth: int) -> Json:
        # Not isinstance, which would make a lazy proxy load its object.
        cls: Any = type(value)
        key = _key(place)
        self.size += len(key) + _FIELD_BYTES  # of the note
        if to_text := _TO_TEXT.get(cls):
            self.types[key] = name_of(cls)
            return self.encode(to_text(value))
        if is_model(cls):
            self.types[key] = name_of(cls)
            copy = self._model(value, key, depth)
            if _untyped_fields(cls):
                self._note_fields(value, copy, place)
            return copy
        if issubclass(cls, enum.Enum):
            self.types[key] = name_of(cls)
            return Encoder(self.limit).encode(value._value_)
        if issubclass(cls, str | int):
            return self.encode(str.__str__(value) if issubclass(cls, str) else int.__int__(value))
        if (entries := entries_of(value)) is not None:
            return self.encode(entries, place, depth)
        if (items := items_of(value)) is not None:
            if not issubclass(cls, list):
                self.types[key] = name_of(cls)
            if issubclass(cls, set | frozenset):
                items.sort(key=self._order)
            return self.encode(items, place, depth)
        if (items := left_in(value)) is not None:
            self.types[key] = _ITERATOR
            return self.encode(items, place, depth)
        self.types[key] = name_of(cls)
        if dataclasses.is_dataclass(cls):
            return self.encode(self._fields(value, key), place, depth)
        for base, to_text, _ in _AS_TEXT:
            if issubclass(cls, base):
                return self.encode(to_text(value))
        self.types[key] = OPAQUE
        if self._opens and (contents := contents_of(value)) is not None:
            return self._contents(contents, depth)
        return self._object(value, depth)

    def _contents(self, contents: Any, depth: int) -> Json:
        """They are never revived, so their types need no note."""
        inner = Encoder(self.limit - self.size, self._seconds)
        copy = inner.encode(contents, None, depth)
        self.size += inner.size
        return copy

    def _object(self, value: Any, depth: int) -> Json:
        if self._opens:
            inner = _DataOnly(_OBJECT_BYTES, opens=True)
            with contextlib.suppress(TooLarge):
                copy = inner._object(value, depth)
                self.size += inner.size
                return copy
        # Its repr could hold a secret or an address that differs in every process.
        return repr(value) if type(value) is Withheld else f"<{type(value).__qualname__}>"

    def _order(self, item: Any) -> str:
        return repr(
            item if is_built_in(item) else Encoder(self.limit, opens=self._opens).encode(item)
        )

    def _fields(self, value: Any, key: str) -> dict[str, Any]:
        """A dataclass's. One that a descriptor gives, such as an expired column, is left out."""
        stored, found = attributes_of(value), {}
        for field in dataclasses.fields(type(value)):
            default = inspect.getattr_static(type(value), field.name, None)
            if field.name in stored:
                found[field.name] = stored[field.name]
            elif type(default) is MemberDescriptorType:  # an empty slot
                found[field.name] = None
            elif not defines(type(default), "__get__"):
                found[field.name] = default
            elif f"_{field.name}" in stored:
                found[field.name], self.types[key] = stored[f"_{field.name}"], OPAQUE
            else:
                self.types[key] = OPAQUE
        return found

    def _model(self, model: Any, key: str, depth: int) -> Json:
        """A model restores its own fields, so their types need no note."""
        from pydantic_core import from_json

        detacher = Detacher()
        safe = detacher.detached(model)
        if not detacher.is_whole:
            self.types[key] = OPAQUE
        options = {"by_alias": True, "round_trip": True, "warnings": False}
        try:
            text = safe.model_dump_json(**options)
        except ValueError:  # a field of a type that pydantic cannot write
            try:
                fields = safe.model_dump(**options)
            except ValueError:  # its own serializer needs a value that was withheld
                self.types[key] = OPAQUE
                return f"<{type(model).__qualname__}>"
            inner = Encoder(self.limit - self.size, opens=self._opens)
            copy = inner.encode(fields, None, depth)
            self.size += inner.size
            if OPAQUE in inner.types.values():
                self.types[key] = OPAQUE
            return copy
        self.size += len(text)
        if self.size > self.limit:
            raise TooLarge
        return from_json(text)

    def _note_fields(self, model: Any, copy: Json, place: Place) -> None:
        if isinstance(copy, dict):
            model_class: type = type(model)
            for name, alias in _untyped_fields(model_class).items():
                if copy.get(alias) and not is_built_in(value := vars(model).get(name)):
                    self._note_models(value, copy[alias], (place, alias))

    def _note_models(self, value: Any, copy: Json, place: Place) -> None:
        """Such as the items of a generic page, which would otherwise come back as dicts."""
        if is_model(type(value)) and isinstance(copy, dict):
            self.types[key := _key(place)] = name_of(type(value))
            self.size += len(key) + _FIELD_BYTES
            self._note_fields(value, copy, place)
        elif type(value) is dict and isinstance(copy, dict):
            for step in value.keys() & copy.keys():
                self._note_models(value[step], copy[step], (place, step))
        elif type(value) in (list, tuple) and isinstance(copy, list) and len(value) == len(copy):
            for index, item in enumerate(value):
                self._note_models(item, copy[index], (place, index))


class _DataOnly(Encoder):
    """Shows an object as its attributes. Gives up on one with more than data, such as a client."""

    __slots__ = ()

    def _object(self, value: Any, depth: int) -> Json:
        cls: Any = type(value)
        if names_a_secret(cls.__name__) or defines(cls, "__call__", "__next__", "__getattr__"):
            raise TooLarge
        if defines(cls, "__iter__") and not is_own_class(cls, ""):  # such as a query set
            raise TooLarge
        shows_private = is_own_class(cls, "") and not is_row(cls)
        stored = {
            name: f"<{type(item).__qualname__}>" if _is_secret(name, item) else item
            for name, item in attributes_of(value).items()
            if (shows_private or not name.startswith("_")) and not _is_relation(cls, item)
        }
        if not stored:
            raise TooLarge
        return self.encode(stored, None, depth + 1)


def _is_secret(name: str, item: Any) -> bool:
    return names_a_secret(name) and type(item) not in _SCALARS


def _is_relation(cls: type, item: Any) -> bool:
    """Whether a row's relations are loaded is chance, and they lead back to it."""
    return is_row(cls) and any(is_row(type(each)) for each in items_of(item) or [item])


def _plain_copy(value: Any) -> tuple[Json, int] | None:
    """A copy and its size, if the value is nothing but JSON's own types."""
    import pydantic_core

    try:
        # It takes only the exact built-in types, so none of the agent's code runs below.
        marshal.dumps(value)
        text = pydantic_core.to_json(value)
        copy = pydantic_core.from_json(text, allow_inf_nan=False, cache_strings="keys")
        # A tuple, a set, bytes or a key that is no string does not come back equal.
        return (copy, len(text)) if copy == value else None
    except ValueError:
        return None


def to_json(value: Any) -> Json:
    """A deep copy as plain JSON. Raises TooLarge for a value that is too deep, or holds itself."""
    return Encoder().encode(value)


def digest(value: Any, limit: int, seconds: float = math.inf) -> str:
    """Stands for an argument too large to record, so that equal ones still compare equal."""
    try:
        text = json.dumps(Encoder(limit, seconds, opens=True).encode(value), sort_keys=True)
    except TooLarge:
        return "<too large>"
    return f"<sha256:{hashlib.sha256(text.encode()).hexdigest()}>"


def revive(
    data: Json, types: Mapping[str, str], declared: Mapping[str, type], place: Place = None
) -> Any:
    """A fresh value from an Encoder's output. Raises if a type cannot be had here.

    `declared` holds the classes of the return annotation by name, which covers one that is local
    to a function or has moved to another module.
    """
    plain = data
    if isinstance(data, dict):
        data = {key: revive(item, types, declared, (place, key)) for key, item in data.items()}
    elif isinstance(data, list):
        data = [revive(item, types, declared, (place, i)) for i, item in enumerate(data)]
    name = types.get(_key(place)) if types else None
    if name is None:
        return data
    if name == _ITERATOR:
        return iter(data)
    if name == _INT_KEYS:
        return {int(key): item for key, item in data.items()}
    cls = declared.get(name.rpartition(":")[2].rpartition(".")[2]) or imported_class(name)
    if cls is None:
        raise LookupError(f"cannot build a value of type {name}")
    return _build_model(cls, plain, data) if is_model(cls) else _build(cls, data)


def _build_model(cls: Any, plain: Json, revived: Any) -> Any:
    model = cls.model_validate_json(json.dumps(plain))
    for name, alias in _untyped_fields(cls).items() if isinstance(revived, dict) else ():
        if alias in revived:
            vars(model)[name] = _with_models(vars(model)[name], revived[alias])
    return model


def _with_models(value: Any, revived: Any) -> Any:
    """A field as its model validated it, with the models that were noted in it put back."""
    if is_model(type(revived)):
        return revived
    if type(value) is dict and type(revived) is dict:
        return {key: _with_models(item, revived.get(key)) for key, item in value.items()}
    if type(value) in (list, tuple) and type(revived) is list and len(value) == len(revived):
        return type(value)(map(_with_models, value, revived))
    return value


def _build(cls: Any, data: Any) -> Any:
    if issubclass(cls, enum.Enum):
        return cls(tuple(data) if isinstance(data, list) else data)
    if dataclasses.is_dataclass(cls):
        return _build_dataclass(cls, data)
    if issubclass(cls, tuple) and hasattr(cls, "_make"):
        return cls._make(data)
    if cls in (tuple, set, frozenset, deque):
        return cls(data)
    for base, _, from_text in _AS_TEXT:
        if issubclass(cls, base):
            return from_text(cls, data)
    raise LookupError(f"cannot build a value of type {name_of(cls)}")


def _build_dataclass(cls: Any, data: dict[str, Any]) -> Any:
    # __init__ and __post_init__ already ran on these values, in the primary.
    built = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in data:
            value = data[field.name]
        elif field.default is not dataclasses.MISSING:
            value = field.default
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        else:
            raise LookupError(f"the tape has no {field.name} for a {cls.__name__}")
        object.__setattr__(built, field.name, value)
    return built
