"""Looks at what a value already holds, without running its code.

Iterating a value, reading a property, `repr` and even `isinstance` may consume it or make it load
from a database. So everything here goes by `type(value)` and reads the value's own storage.
"""

import collections
import functools
import gc
import sys
import sysconfig
import types
from collections.abc import Callable, Mapping
from typing import Any

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_STORAGE = (types.GetSetDescriptorType, types.MemberDescriptorType)
_VIEWS = frozenset(map(type, ({}.keys(), {}.values(), {}.items())))
# Their `__reduce__` tells what is left, and does not advance them.
_CONTAINERS: tuple[Any, ...] = ([], (), set(), {}, {}.values(), {}.items())
_ITERATORS = frozenset(type(iter(each)) for each in _CONTAINERS)
# Libraries' mappings that are known to hold all their entries in memory.
_IN_MEMORY = frozenset(
    [
        ("asyncpg", "Record"),
        ("frozendict", "frozendict"),
        ("httpx", "Headers"),
        ("httpx", "QueryParams"),
        ("multidict", "CIMultiDict"),
        ("multidict", "CIMultiDictProxy"),
        ("multidict", "MultiDict"),
        ("multidict", "MultiDictProxy"),
        ("requests", "CaseInsensitiveDict"),
        ("sqlalchemy", "RowMapping"),
        ("starlette", "FormData"),
        ("starlette", "Headers"),
        ("starlette", "QueryParams"),
        ("werkzeug", "ImmutableMultiDict"),
        ("werkzeug", "MultiDict"),
    ]
)


def origin_of(cls: type) -> tuple[str, str]:
    return str(cls.__module__).partition(".")[0], cls.__name__


def defines(cls: type, *names: str) -> bool:
    return any(name in vars(base) for base in cls.__mro__ for name in names)


@functools.lru_cache(maxsize=1024)
def is_own_class(cls: type, package: str) -> bool:
    """Whether the agent's authors wrote it. A library's object may be a client, with secrets."""
    if cls.__module__.partition(".")[0] in (package, "__main__"):
        return True
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return bool(file and not file.startswith(_LIBRARY_FOLDERS) and "site-packages" not in file)


def is_row(cls: type) -> bool:
    """Of Django's ORM or SQLAlchemy's."""
    return hasattr(cls, "_sa_class_manager") or hasattr(cls, "_default_manager")


def is_model(cls: type) -> bool:
    return getattr(sys.modules.get("pydantic.main"), "BaseModel", None) in cls.__mro__


@functools.lru_cache(maxsize=1024)
def _storage_of(cls: type) -> dict[str, Any]:
    """The descriptors of its slots and its `__dict__`, which a proxy may hide behind its own."""
    return {
        name: member
        for base in cls.__mro__
        for name, member in vars(base).items()
        if type(member) in _STORAGE
        and (name == "__dict__" or ("__slots__" in vars(base) and not name.startswith("__")))
    }


def attributes_of(value: Any) -> dict[str, Any]:
    """The attributes that it stores. What a property or an ORM would load is left out."""
    found: dict[str, Any] = {}
    cls: type = type(value)
    for name, member in _storage_of(cls).items():
        try:
            held = member.__get__(value)
        except AttributeError:  # an empty slot
            continue
        found.update(held if name == "__dict__" else {name: held})
    return found


def _iterates_as(cls: Any, base: Any) -> bool:
    return issubclass(cls, base) and cls.__iter__ is base.__iter__


def entries_of(value: Any) -> dict[Any, Any] | None:
    """A mapping's entries. None for any other value, and for a mapping that may load them."""
    cls = type(value)
    for base in (dict, collections.OrderedDict):
        if _iterates_as(cls, base):
            return dict(base.items(value))
    if origin_of(cls) in _IN_MEMORY:
        return dict(value)
    if cls is types.MappingProxyType:
        return entries_of(gc.get_referents(value)[0])
    if _iterates_as(cls, collections.UserDict):
        return entries_of(attributes_of(value).get("data"))
    if cls is collections.ChainMap:
        maps: list[Any] = [entries_of(each) for each in reversed(value.maps)]
        return None if None in maps else {key: each[key] for each in maps for key in each}
    return None


def entry_of(mapping: Mapping[Any, Any], key: Any) -> list[Any]:
    """The one entry in a list, or none. It does not count as a use, which a cache would note."""
    cache = getattr(sys.modules.get("cachetools"), "Cache", dict)
    base: Any = next((each for each in (dict, cache) if issubclass(type(mapping), each)), None)
    get: Callable[[Any, Any], Any] = (base or type(mapping)).__getitem__
    holds = dict.__contains__(mapping, key) if base is dict else key in mapping
    return [get(mapping, key)] if holds else []


def items_of(value: Any) -> list[Any] | None:
    """The items of a list, tuple, set, deque or view. None for any other value, or a lazy one."""
    cls = type(value)
    for base in (list, tuple, set, frozenset, collections.deque):
        if _iterates_as(cls, base):
            return list(base.__iter__(value))
    return list(value) if cls in _VIEWS else None


def left_in(iterator: Any) -> list[Any] | None:
    """What an iterator over a built-in container has yet to give. None for any other value."""
    cls = type(iterator)
    if origin_of(cls) == ("pydantic_core", "ValidatorIterator"):  # a model's `Iterable` field
        inner = (left_in(each) for each in gc.get_referents(iterator))
        return next((each for each in inner if each is not None), None)
    if cls not in _ITERATORS:
        return None
    _, (source,), *position = iterator.__reduce__()
    items = items_of(source)
    return None if items is None else items[(position or [0])[0] or 0 :]


@functools.lru_cache(maxsize=1024)
def may_load(cls: type) -> bool:
    """Whether a serializer that looks at such a value could consume it or make it load."""
    if origin_of(cls) == ("numpy", "ndarray") or origin_of(cls)[0] == "ipaddress":
        return False
    hooks = ("__getattr__", "__iter__", "__next__", "__getitem__")
    forwards = any("__class__" in vars(base) for base in cls.__mro__[:-1])
    return forwards or defines(cls, *hooks) or is_row(cls)
