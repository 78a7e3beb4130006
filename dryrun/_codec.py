"""Values as JSON, and back in their own types.

The JSON stays plain, for people and the diff to read. What it cannot say (a tuple, a Decimal, a
pydantic model) is noted beside it, by place. A class is only ever looked up among those that the
process has already imported, and only plain kinds of data are built.
"""

import base64
import dataclasses
import datetime
import decimal
import enum
import hashlib
import json
import math
import pathlib
import sys
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from shadow_core._record import Json

MAX_DEPTH = 48
_OPAQUE = "opaque"
_INT_KEYS = "int-keys"
_NODE_BYTES = 8

Place = tuple[str | int, ...]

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


class TooLarge(Exception):
    """A value is past the size or depth that may be recorded."""


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def imported_class(name: str) -> type | None:
    """The class that `name_of` named. It reads namespaces only, so no lazy import is set off."""
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(cls, pydantic.BaseModel)


def _key(place: Place) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in place)


class Encoder:
    """Takes a deep copy of one value as JSON, within `limit` bytes, roughly counted."""

    __slots__ = ("limit", "size", "types")

    def __init__(self, limit: float = math.inf) -> None:
        self.limit = limit
        self.size = 0
        self.types: dict[str, str] = {}

    def encode(self, value: Any, place: Place = ()) -> Json:
        cls = type(value)
        self.size += len(value) + _NODE_BYTES if cls is str else _NODE_BYTES
        if self.size > self.limit or len(place) > MAX_DEPTH:
            raise TooLarge
        if cls is str or cls is int or cls is bool or value is None:
            return value
        if cls is dict:
            return self._object(value, place)
        if cls is list:
            return [self.encode(item, (*place, index)) for index, item in enumerate(value)]
        if isinstance(value, float) and math.isfinite(value):
            return float(value)
        return self._typed(value, place)

    def _object(self, value: Mapping[Any, Any], place: Place) -> Json:
        copy = {}
        for key, item in value.items():
            if type(key) is not str:
                key = self._text_key(key, value, place)
            # Most fields are text or whole numbers, and a call for each would double the cost.
            if type(item) is str:
                self.size += len(key) + len(item) + _NODE_BYTES
            elif type(item) is int or item is None:
                self.size += len(key) + _NODE_BYTES
            else:
                self.size += len(key)
                item = self.encode(item, (*place, key))
            if self.size > self.limit:
                raise TooLarge
            copy[key] = item
        return copy

    def _text_key(self, key: Any, value: Mapping[Any, Any], place: Place) -> str:
        if not isinstance(key, str) and _key(place) not in self.types:
            whole = all(type(other) is int for other in value)
            self.types[_key(place)] = _INT_KEYS if whole else _OPAQUE
        return str(Encoder(self.limit).encode(key))

    def _typed(self, value: Any, place: Place) -> Json:
        cls, key = type(value), _key(place)
        if isinstance(value, Mapping):
            return self._object(value, place)
        if isinstance(value, enum.Enum):
            self.types[key] = name_of(cls)
            return Encoder(self.limit).encode(value.value)
        for plain in (str, int, list):
            if isinstance(value, plain):
                return self.encode(plain(value), place)
        self.types[key] = name_of(cls)
        if _is_model(cls):
            # A model restores its own fields, so their types need no note.
            inner = Encoder(self.limit - self.size)
            copy = inner.encode(_model_as_json(value), place)
            self.size += inner.size
            return copy
        if dataclasses.is_dataclass(cls):
            names = (field.name for field in dataclasses.fields(cls))
            return self._object({name: getattr(value, name, None) for name in names}, place)
        if isinstance(value, set | frozenset):
            return self.encode(sorted(value, key=repr), place)
        if isinstance(value, tuple | deque):
            return self.encode(list(value), place)
        for base, to_text, _ in _AS_TEXT:
            if isinstance(value, base):
                return self.encode(to_text(value), place)
        # Its repr could hold a secret or an address that differs in every process.
        self.types[key] = _OPAQUE
        return f"<{cls.__qualname__}>"


def _model_as_json(model: Any) -> Any:
    options = {"by_alias": True, "round_trip": True, "warnings": False}
    try:
        return model.model_dump(mode="json", **options)
    except ValueError:  # a field of a type that pydantic cannot write
        return model.model_dump(**options)


def to_json(value: Any) -> Json:
    """A deep copy as plain JSON. Raises TooLarge for a value that is too deep, or holds itself."""
    return Encoder().encode(value)


def digest(value: Any, limit: int) -> str:
    """Stands for an argument too large to record, so that equal ones still compare equal."""
    try:
        text = json.dumps(Encoder(limit).encode(value), sort_keys=True)
    except TooLarge:
        return "<too large>"
    return f"<sha256:{hashlib.sha256(text.encode()).hexdigest()}>"


def revive(
    data: Json, types: Mapping[str, str], declared: Mapping[str, type], place: Place = ()
) -> Any:
    """A fresh value from an Encoder's output. Raises if a type cannot be had here.

    `declared` holds the classes of the return annotation by name, which covers one that is local
    to a function or has moved to another module.
    """
    if isinstance(data, dict):
        data = {key: revive(item, types, declared, (*place, key)) for key, item in data.items()}
    elif isinstance(data, list):
        data = [revive(item, types, declared, (*place, i)) for i, item in enumerate(data)]
    name = types.get(_key(place)) if types else None
    if name is None:
        return data
    if name == _INT_KEYS:
        return {int(key): item for key, item in data.items()}
    cls = declared.get(name.rpartition(":")[2].rpartition(".")[2]) or imported_class(name)
    if cls is None:
        raise LookupError(f"cannot build a value of type {name}")
    return _build(cls, data)


def _build(cls: Any, data: Any) -> Any:
    if _is_model(cls):
        return cls.model_validate_json(json.dumps(data))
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
