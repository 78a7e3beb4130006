"""Instances of ordinary classes, such as a user or a conversation, onto the tape and off it.

No constructor runs, and a class is only looked up among those already imported.
"""

import asyncio
import collections
import dataclasses
import enum
import sys
import threading
from collections.abc import Callable
from typing import Any

from dryrun.codec._passive import attributes_of, entries_of, is_own_class, is_row, items_of
from dryrun.codec._values import MAX_DEPTH, TooLarge, imported_class, name_of

_MAX_VALUES = 200_000
_LOCKS: dict[type, Callable[[], Any]] = {
    type(threading.Lock()): threading.Lock,
    type(threading.RLock()): threading.RLock,
    asyncio.Lock: asyncio.Lock,
}
LOCK_TYPES = tuple(_LOCKS)
_ORM_ATTRIBUTES = ("_state", "_sa_instance_state", "_prefetched_objects_cache")
_SEQUENCES = (list, tuple, set, frozenset)


@dataclasses.dataclass(slots=True)
class Instance:
    """What stands for an object on the tape."""

    cls: str
    attributes: dict[str, Any]


def _is_data(cls: type) -> bool:
    """The codec takes these as they are."""
    is_model = hasattr(cls, "model_dump_json") and not is_row(cls)
    return is_model or issubclass(cls, enum.Enum | str | bytes | int | float | tuple | type)


def flatten(value: Any, takes: Callable[[type], bool]) -> Any:
    """A copy in which each object of a class that it `takes` is an Instance."""
    left = _MAX_VALUES
    inside: list[int] = []

    def flat(value: Any) -> Any:
        nonlocal left
        cls = type(value)
        if cls in (str, int, float, bool) or value is None:
            return value
        if (left := left - 1) < 0 or len(inside) > MAX_DEPTH:
            raise TooLarge
        if id(value) in inside:
            return None  # a row's way back to its parent
        inside.append(id(value))
        try:
            return opened(value, cls)
        finally:
            inside.pop()

    def opened(value: Any, cls: type) -> Any:
        if cls is Instance:  # as a replay's load has it, fresh from the tape
            return Instance(value.cls, flat(value.attributes))
        if cls in _LOCKS:
            return Instance(name_of(cls), {})
        if cls is collections.deque:
            return Instance(name_of(cls), {"items": flat([*value]), "maxlen": value.maxlen})
        if issubclass(cls, dict | list) or cls is tuple:
            if (entries := entries_of(value)) is not None:
                return {key: flat(item) for key, item in entries.items()}
            if (items := items_of(value)) is not None:
                return (tuple if cls is tuple else list)(map(flat, items))
            return value
        if _is_data(cls) or cls in _SEQUENCES or callable(value) or not takes(cls):
            return value
        found = attributes_of(value).items()
        return Instance(name_of(cls), {k: flat(v) for k, v in found if k not in _ORM_ATTRIBUTES})

    return flat(value)


def restore(value: Any) -> Any:
    """Undoes `flatten`. Raises LookupError for a class that this process lacks."""
    if type(value) is dict:
        return {key: restore(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(restore, value))
    if not isinstance(value, Instance):
        return value
    for lock, make in _LOCKS.items():
        if value.cls == name_of(lock):
            return make()
    cls, attributes = _class_named(value.cls), restore(value.attributes)
    if cls is collections.deque:
        return collections.deque(attributes["items"], attributes["maxlen"])
    if is_row(cls):
        return _row(cls, attributes)
    built: Any = object.__new__(cls)
    for name, item in attributes.items():
        if hasattr(built, "__dict__") and not hasattr(getattr(cls, name, None), "__objclass__"):
            vars(built)[name] = item
        else:
            object.__setattr__(built, name, item)
    return built


def _class_named(name: str) -> type:
    if cls := imported_class(name):
        return cls
    # It may have moved, as `__main__`'s classes do when a server imports the same file.
    qualified = name.rpartition(":")[2]
    namesakes = {imported_class(f"{module}:{qualified}") for module in list(sys.modules)}
    own = [cls for cls in namesakes if cls and is_own_class(cls, "")]
    if len(own) != 1:
        raise LookupError(f"cannot build a value of type {name}")
    return own[0]


def _row(cls: Any, attributes: dict[str, Any]) -> Any:
    if hasattr(cls, "_default_manager"):
        names = [each.attname for each in cls._meta.concrete_fields if each.attname in attributes]
        row = cls.from_db(cls._default_manager.db, names, [attributes[name] for name in names])
        vars(row).update(attributes)
        return row
    cls.__mapper__.attrs  # noqa: B018 (configures the mappers, as a first query would)
    row = cls._sa_class_manager.new_instance()
    vars(row).update(attributes)
    # A relation that the primary had not loaded then raises, rather than reading as empty.
    sys.modules["sqlalchemy.orm"].make_transient_to_detached(row)
    return row
