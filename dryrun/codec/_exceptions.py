"""Exceptions onto the tape, and off it again in their own type."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from dryrun.codec._values import OPAQUE, Encoder, TooLarge, imported_class, name_of, revive
from shadow_core.run import Raised

_MAX_CHARACTERS = 16_384


def describe(error: BaseException) -> Raised:
    try:
        message = str(error)[:_MAX_CHARACTERS]
    except Exception:
        message = ""
    public = {name: value for name, value in vars(error).items() if not name.startswith("_")}
    details: dict[str, Any] = {
        "bases": [name_of(base) for base in type(error).__mro__[1:-2]],
        "attributes": _encoded({"args": list(error.args), **public}),
    }
    if isinstance(error, OSError) and error.errno is not None:
        details["attributes"] |= _encoded({"errno": error.errno, "strerror": error.strerror})
    # HTTP clients' errors are told apart by their response, which is itself no plain value.
    response = public.get("response")
    if isinstance(status := getattr(response, "status_code", None), int):
        details["status_code"] = status
    return Raised(name_of(type(error)), message, details)


def _encoded(values: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for name, value in values.items():
        encoder = Encoder(_MAX_CHARACTERS)
        with contextlib.suppress(TooLarge):
            copy = encoder.encode(value)
            if OPAQUE not in encoder.types.values():
                kept[name] = [copy, encoder.types]
    return kept


def _revived(attributes: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for name, (copy, types) in attributes.items():
        with contextlib.suppress(Exception):  # its class may be gone from this version
            kept[name] = revive(copy, types, {})
    return kept


def rebuild(raised: Raised) -> Exception:
    """No constructor runs and nothing is imported. A class that is gone becomes a stand-in with
    the same name, under the nearest base that this process has."""
    details = raised.details if isinstance(raised.details, dict) else {}
    attributes = {"args": [raised.message]} | _revived(details.get("attributes", {}))
    if status := details.get("status_code"):
        attributes["response"] = SimpleNamespace(status_code=status, text="", headers={})
    own = _find(raised.type)
    with contextlib.suppress(Exception):
        if own and str(error := _instance(own, attributes))[:_MAX_CHARACTERS] == raised.message:
            return error
    name = raised.type.rpartition(":")[2].rpartition(".")[2] or "Exception"
    body = {
        "__str__": lambda _: raised.message,
        "__repr__": lambda _: f"{name}({raised.message!r})",
    }
    for base in filter(None, (own, *map(_find, details.get("bases", ())))):
        with contextlib.suppress(Exception):
            return _instance(type(name, (base,), body), attributes)
    return _instance(type(name, (Exception,), body), attributes)


def _instance(cls: type[Exception], attributes: dict[str, Any]) -> Exception:
    builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    error: Exception = builtin.__new__(cls)
    for name, value in attributes.items():
        if not name.startswith("_"):
            with contextlib.suppress(AttributeError, TypeError):
                setattr(error, name, value)
    return error


def _find(name: str) -> type[Exception] | None:
    cls = imported_class(name if ":" in name else f"builtins:{name}")
    if cls is not None:
        return cls if issubclass(cls, Exception) else None
    # It may be local to a function, or have moved, as `__main__`'s classes do.
    qualified = name.rpartition(":")[2]
    namesakes = {cls for cls in _descendants(Exception) if cls.__qualname__ == qualified}
    real = [cls for cls in namesakes if cls.__module__ != __name__]
    return real[0] if len(real) == 1 else None


def _descendants(cls: type[Exception]) -> Iterator[type[Exception]]:
    for child in type.__subclasses__(cls):
        yield child
        yield from _descendants(child)
