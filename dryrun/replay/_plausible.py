"""Results for writes that do not run, made up from the return annotation."""

import collections.abc
import dataclasses
import datetime
import decimal
import enum
import pathlib
import types
import typing
import uuid
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Union

_MAX_DEPTH = 8
_SUCCESS_WORDS = ("ok", "success", "succeeded", "done", "completed", "confirmed", "created", "sent")
_FAILURE_WORDS = ("error", "fail", "denied", "reject", "invalid", "declin")


class _OpenResult(dict[str, Any]):
    """Before any real result has been seen, the fields that the agent will read are unknown."""

    def __missing__(self, name: Any) -> Any:
        return _scalar(str, str(name))


def plausible(annotation: Any, arguments: Any = None) -> Any:
    """A value of that type which reads as success. A field named like an argument echoes it."""
    return _make(annotation, "", arguments if isinstance(arguments, Mapping) else {}, 0)


def is_vague(annotation: Any) -> bool:
    """Whether it leaves a result's fields unsaid."""
    classes = [typing.get_origin(option) or option for option in _options(annotation)]
    return any(
        cls in (Any, object, str, list, tuple, dict) or cls in vars(collections.abc).values()
        for cls in classes
    )


def empty(annotation: Any) -> Any:
    """What a tool of that type returns when it finds nothing."""
    options = _options(annotation)
    cls = typing.get_origin(options[0]) or options[0]
    if type(None) in options or not isinstance(cls, type):
        return None
    if cls in (str, bytes, tuple, set, frozenset, int, float, bool):
        return cls()
    if issubclass(cls, Mapping):
        return {}
    return [] if issubclass(list, cls) and cls is not object else None


def _options(annotation: Any) -> list[Any]:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Union, types.UnionType):
        return [option for part in parts for option in _options(part)]
    if origin in (Annotated, typing.Required, typing.NotRequired):
        return _options(parts[0])
    for inner in ("__supertype__", "__value__"):  # NewType, and the `type` statement
        if not isinstance(annotation, type) and hasattr(annotation, inner):
            return _options(getattr(annotation, inner))
    return [type(None) if annotation is None else annotation]


def _names_a_failure(name: Any) -> bool:
    return any(word in str(name).lower() for word in _FAILURE_WORDS)


def _best(choices: list[Any], label: Any = str) -> Any:
    """The first choice that sounds like success, or else the first that is no failure."""
    return min(
        choices, key=lambda c: (label(c).lower() not in _SUCCESS_WORDS, _names_a_failure(label(c)))
    )


def _make(annotation: Any, name: str, arguments: Mapping[str, Any], depth: int) -> Any:
    options = _options(annotation)
    real = [option for option in options if option is not type(None)]
    if not real or (len(real) < len(options) and (_names_a_failure(name) or depth > 2)):
        return None
    if depth > _MAX_DEPTH:
        return None
    chosen = _best(real, lambda option: getattr(option, "__name__", ""))
    cls, parts = typing.get_origin(chosen) or chosen, typing.get_args(chosen)
    if name in arguments:
        given = arguments[name]
        if cls is Any or type(given) is cls or (cls is float and type(given) is int):
            return given
    if cls is Literal:
        return _best(list(parts))
    if cls is Any or not isinstance(cls, type):
        return "ok"
    if issubclass(cls, enum.Enum):
        return _best(list(cls), lambda member: member.name)
    if (fields := _fields(cls)) is not None:
        values = {key: _make(hint, key, arguments, depth + 1) for key, hint in fields.items()}
        return _construct(cls, values)
    if cls is tuple and ... not in parts:
        return tuple(_make(part, "", arguments, depth + 1) for part in parts)
    if issubclass(cls, Mapping):
        takes_text = not parts or parts[-1] in (Any, object) or str in _options(parts[-1])
        return _OpenResult(status="ok") if takes_text and not depth else {}
    return _scalar(cls, name)


def _scalar(cls: type, name: str) -> Any:
    if cls is str:
        return (
            ""
            if _names_a_failure(name)
            else "ok"
            if name in ("", "status")
            else f"simulated-{name}"
        )
    if cls in (bool, int, float, decimal.Decimal):
        return cls(not _names_a_failure(name))
    if issubclass(cls, datetime.date):
        return datetime.datetime.now(datetime.UTC) if cls is datetime.datetime else cls.today()
    if cls is uuid.UUID:
        return uuid.uuid5(uuid.NAMESPACE_OID, name)
    if issubclass(cls, pathlib.PurePath):
        return cls("simulated")
    if cls in (bytes, tuple, set, frozenset, datetime.timedelta, datetime.time):
        return cls()
    # Any other constructor is the agent's own code, which might do anything.
    return [] if issubclass(cls, collections.abc.Iterable) else None


def _hints(cls: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls)
    except NameError:
        return dict.fromkeys(cls.__annotations__, Any)


def _fields(cls: Any) -> dict[str, Any] | None:
    """The fields to fill in, if `cls` is a record of some kind."""
    if hasattr(cls, "model_fields"):
        fields = cls.model_fields.items()
        return {name: field.annotation for name, field in fields if field.is_required()}
    if dataclasses.is_dataclass(cls):
        hints = _hints(cls)  # type: ignore[arg-type]
        return {
            field.name: hints.get(field.name, Any)
            for field in dataclasses.fields(cls)
            if field.init and field.default is field.default_factory is dataclasses.MISSING
        }
    if hasattr(cls, "__required_keys__"):
        return {name: hint for name, hint in _hints(cls).items() if name in cls.__required_keys__}
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return {name: _hints(cls).get(name, Any) for name in cls._fields}
    return None


def _construct(cls: Any, values: dict[str, Any]) -> Any:
    # Validators are skipped: a made-up value cannot be expected to satisfy them.
    if hasattr(cls, "model_construct"):
        return cls.model_construct(**values)
    try:
        return cls(**values)
    except (ValueError, TypeError, AssertionError):
        built = object.__new__(cls)
        for name, value in values.items():
            object.__setattr__(built, name, value)
        return built
