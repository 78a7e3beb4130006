"""The single values in a call's arguments, and what sort of thing each is."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from shadow_core.arguments import MAX_DEPTH, Near, Path, Scope, composed, unwrapped
from shadow_core.record import Json

_PROSE = re.compile(r"[^\W\d] [^\W\d]{1,30} [^\W\d]|[\u3040-\u9fff]{8}")  # CJK has no spaces
_GENERATED = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d.*|(?:\w+[_-])?[0-9a-fA-F-]{16,}")
_NUMBER = re.compile(r"-?\d{1,18}(?:\.\d{1,18})?")
_NAMES_AN_ID = re.compile(r"(?:^|[._-])(?i:ids?|number|ref|key)$|[a-z]Ids?$")
_CLASS_NAME = re.compile(r"<(?:[\w.]+<locals>\.)*\w+>")
_LARGEST = 1e200  # an int may be too large for a float


def values_in(
    value: Json, scope: Scope | None = None, path: Path = ()
) -> Iterator[tuple[Path, Json, Scope | None]]:
    """Each text, number and boolean that is not ignored, with its place and the rules there."""
    if value is None or len(path) > MAX_DEPTH or (scope and "ignore" in scope.active):
        return
    value = unwrapped(value)
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from values_in(item, scope and scope.child(step), (*path, step))
    else:
        yield path, composed(value) if isinstance(value, str) else value, scope


def is_prose(value: object) -> bool:
    return isinstance(value, str) and bool(_PROSE.search(value))


def is_generated(value: object) -> bool:
    """A timestamp or a random key."""
    return isinstance(value, str) and bool(_GENERATED.fullmatch(value))


def is_class_name(value: object) -> bool:
    """As an SDK records a value of which it can copy nothing."""
    return isinstance(value, str) and bool(_CLASS_NAME.fullmatch(value))


def names_an_id(field: str) -> bool:
    return bool(_NAMES_AN_ID.search(field))


def as_number(value: object) -> float | None:
    """Text counts too, since that is how a Decimal is recorded."""
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value) else None
    if isinstance(value, int | float) and not isinstance(value, bool) and value == value:
        return max(-_LARGEST, min(value, _LARGEST))
    return value.number if isinstance(value, Near) else None


def as_time(value: object) -> float | None:
    """The seconds since 1970 of an ISO time, or of a number that could be today's in s or ms."""
    if number := as_number(value):
        return next((each for each in (number, number / 1000) if 1e9 < each < 4e9), None)
    try:
        time = datetime.fromisoformat(value) if isinstance(value, str) else None
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else None
