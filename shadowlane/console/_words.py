"""How figures, times and users' text are written on a page."""

import json
import re
import time
from datetime import UTC, datetime

from markupsafe import Markup

from shadow_core.record import Json
from shadow_core.text import unescaped
from shadowlane import _money

# Control codes, direction marks and half surrogate pairs, which could hide or reorder text.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff\ud800-\udfff]"
)
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
UNKNOWN = "–"


def visible(value: object) -> object:
    """Every value passes through here on its way into a page."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _UNSEEN.sub(lambda found: f"\\u{ord(found[0]):04x}", value)
    return value


def count(amount: float | None) -> str:
    return UNKNOWN if amount is None else f"{amount:,.0f}"


def plural(amount: float, noun: str) -> str:
    return f"{count(amount)} {noun}{'' if amount == 1 else 's'}"


def share(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    # Rounding must not turn a rare thing into never, nor a gap into all.
    if 0 < value < 0.0005:
        return "<0.1%"
    if 0.9995 <= value < 1:
        return ">99.9%"
    return f"{value:.1%}".replace(".0%", "%")


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def dollars(amount: float | None) -> str:
    return UNKNOWN if amount is None else _money.dollars(amount)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{seconds * 1000:.0f} ms" if seconds > 0 else "0 s"


def ago(at: float | None) -> str:
    if at is None:
        return "never"
    seconds = time.time() - at
    return next(
        (f"{seconds // n:.0f} {unit} ago" for unit, n in _UNITS if seconds >= n), "just now"
    )


def moment(at: float | None, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return UNKNOWN if at is None else datetime.fromtimestamp(at, UTC).strftime(form)


def cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[:most]}… [{len(text) - most:,} more characters]"


def as_text(value: Json, indent: int | None = None) -> str:
    """A string as it is, and any other value as JSON."""
    value = unescaped(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)
