"""Checking values against annotations. Only a shadow process does, so pydantic loads late."""

import functools
import json
import typing
from typing import Any

from dryrun.codec._values import OPAQUE, Encoder, revive
from shadow_core.record import Json


def classes_in(annotation: Any) -> dict[str, type]:
    found = {annotation.__name__: annotation} if isinstance(annotation, type) else {}
    for part in (typing.get_origin(annotation), *typing.get_args(annotation)):
        if part is not None and part is not annotation:
            found |= classes_in(part)
    return found


def _new_adapter(annotation: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    # Python does not enforce annotations, so a real tool would take 7 for an id typed as text.
    config = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)
    try:
        # In a tuple, because pydantic refuses a config for a model or dataclass on its own.
        adapter = TypeAdapter(tuple[annotation], config=config)
        adapter.validator.title  # noqa: B018 (raises if a forward reference is unresolved)
    except Exception:
        return TypeAdapter(tuple[Any])
    return adapter


_cached_adapter = functools.lru_cache(maxsize=2048)(_new_adapter)


def _adapter(annotation: Any) -> Any:
    try:
        return _cached_adapter(annotation)
    except TypeError:  # unhashable
        return _new_adapter(annotation)


def misfit(value: Any, annotation: Any) -> str | None:
    """Why `value` is no `annotation`, or None if it is one."""
    try:
        _adapter(annotation).validate_python((value,))
    except ValueError as error:
        return str(error.errors()[0]["msg"]) if hasattr(error, "errors") else str(error)
    return None


def decode(data: Json, types: dict[str, str] | None, annotation: Any) -> Any:
    """A recorded result in its declared type. Raises if it cannot be had in that type."""
    declared = classes_in(annotation)
    try:
        value = revive(data, types or {}, declared)
    except LookupError:
        if annotation is Any or OPAQUE in (types or {}).values():
            raise
        # The class is gone from this version, and the annotation says what replaced it.
        return _adapter(annotation).validate_json(json.dumps([data]))[0]
    if annotation is Any:
        return value
    try:
        _adapter(annotation).validate_python((value,), strict=True)
    except ValueError:
        return _converted(value, data, annotation, declared)
    return value


def _converted(value: Any, data: Json, annotation: Any, declared: dict[str, type]) -> Any:
    """For a tape written by hand, or by a version with another return type."""
    try:
        converted = _adapter(annotation).validate_json(json.dumps([data]))[0]
    except ValueError:
        # Annotations are often loose: a tool typed `Order` returns None or "Error: ..." too.
        plain = all(
            cls.__module__ in ("builtins", "typing", "types", "collections.abc")
            or issubclass(cls, dict)
            for cls in declared.values()
        )
        if plain or value is None or isinstance(value, str):
            return value
        raise
    # Between plain values, what the primary really returned beats what the annotation says.
    return converted if _has_types(converted) or _has_types(value) else value


def _has_types(value: Any) -> bool:
    encoder = Encoder()
    encoder.encode(value)
    return bool(encoder.types)
