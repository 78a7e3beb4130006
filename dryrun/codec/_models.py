"""Makes a model safe to serialise: pydantic would drain its iterators and load its rows."""

import dataclasses
import enum
import functools
import marshal
import sys
from typing import Any

from dryrun.codec._passive import (
    attributes_of,
    entries_of,
    is_model,
    is_row,
    items_of,
    left_in,
    may_load,
)

_SCALARS = frozenset({str, int, float, bool, type(None)})


class Withheld:
    """Stands in a model's copy for a value that no serializer may touch."""

    __slots__ = ("_name",)

    def __init__(self, value: Any) -> None:
        self._name = type(value).__qualname__

    def __repr__(self) -> str:
        return f"<{self._name}>"


def is_built_in(value: Any) -> bool:
    try:
        marshal.dumps(value)
    except ValueError:
        return False
    return True


def extra_of(model: Any) -> dict[str, Any] | None:
    extra: dict[str, Any] | None = getattr(model, "__pydantic_extra__", None)
    return extra


def with_fields(model: Any, fields: dict[str, Any], extra: dict[str, Any] | None) -> Any:
    """A copy of the model. `model_copy` would copy a root model's value, which may load it."""
    copy = object.__new__(type(model))
    object.__setattr__(copy, "__dict__", fields)
    object.__setattr__(copy, "__pydantic_fields_set__", set(model.__pydantic_fields_set__))
    if not model.__pydantic_root_model__:
        object.__setattr__(copy, "__pydantic_extra__", extra)
    if not model.__pydantic_root_model__ or model.__private_attributes__:
        object.__setattr__(
            copy, "__pydantic_private__", getattr(model, "__pydantic_private__", None)
        )
    return copy


def _is_spent_by_use(value: Any) -> bool:
    """A file or a cursor is an iterator too, but has more to look at than its items."""
    cls = type(value)
    is_bare = cls.__module__.partition(".")[0] in ("builtins", "itertools", "pydantic_core")
    return is_bare and hasattr(cls, "__next__")


def unspent(value: Any) -> Any:
    """What an author's callback may look at in its place, since only a recorded call runs one."""
    if _is_spent_by_use(value):
        return Withheld(value) if (items := left_in(value)) is None else iter(items)
    if is_model(type(value)) and any(map(_is_spent_by_use, vars(value).values())):
        fields = {name: unspent(each) for name, each in vars(value).items()}
        return with_fields(value, fields, extra_of(value))
    return value


@functools.lru_cache(maxsize=1024)
def _is_atom(cls: type) -> bool:
    return issubclass(cls, str | bytes | bytearray | int | float | enum.Enum | type)


@functools.lru_cache(maxsize=1024)
def _field_names(cls: Any) -> frozenset[str] | None:
    if is_model(cls):
        return frozenset(cls.model_fields)
    if not is_row(cls) and dataclasses.is_dataclass(cls):
        return frozenset(field.name for field in dataclasses.fields(cls))
    return None


class Detacher:
    """Gives the value itself where that is safe, and otherwise a copy with safe parts."""

    def __init__(self) -> None:
        self.is_whole = True  # nothing was withheld
        self._inside: set[int] = set()

    def detached(self, value: Any) -> Any:
        cls: Any = type(value)
        if cls in _SCALARS or _is_atom(cls) or (cls in (dict, list) and is_built_in(value)):
            return value
        if id(value) in self._inside or len(self._inside) > sys.getrecursionlimit() // 8:
            return self._withheld(value)
        self._inside.add(id(value))
        try:
            return self._opened(value, cls)
        finally:
            self._inside.discard(id(value))

    def _opened(self, value: Any, cls: Any) -> Any:
        if (names := _field_names(cls)) is not None:
            return self._record(value, cls, names)
        if (entries := entries_of(value)) is not None:
            safe = {self.detached(key): self.detached(item) for key, item in entries.items()}
            same = _same(entries, safe) and _same(entries.values(), safe.values())
            return value if same and cls is dict else safe
        if (items := items_of(value)) is not None:
            copies = [self.detached(item) for item in items]
            return value if _same(items, copies) else copies
        if (items := left_in(value)) is not None:
            return [self.detached(item) for item in items]
        return self._withheld(value) if may_load(cls) else value

    def _record(self, value: Any, cls: Any, names: frozenset[str]) -> Any:
        stored = attributes_of(value)
        if not is_model(cls) and not names <= stored.keys():  # a descriptor gives the rest
            return self._withheld(value)
        extra = extra_of(value) if is_model(cls) else None
        if not extra and _SCALARS.issuperset(map(type, stored.values())):
            return value
        safe = {k: self.detached(v) if k in names else v for k, v in stored.items()}
        safe_extra = self.detached(extra)
        if safe_extra is extra and _same(stored.values(), safe.values()):
            return value
        if is_model(cls):
            return with_fields(value, safe, safe_extra)
        copy = object.__new__(cls)
        for name, item in safe.items():
            object.__setattr__(copy, name, item)
        return copy

    def _withheld(self, value: Any) -> Withheld:
        self.is_whole = False
        return Withheld(value)


def _same(these: Any, those: Any) -> bool:
    return all(this is that for this, that in zip(these, those, strict=False))
