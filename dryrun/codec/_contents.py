"""What some well-known objects hold, which their attributes do not show.

Only exact types are taken, or the library's own methods called, so none of the agent's code runs.
"""

import contextlib
import email.message
import io
from collections.abc import Callable
from typing import Any

from dryrun.codec._passive import origin_of

_AS_TEXT = (
    ("builtins", "complex range"),
    ("bson", "ObjectId Decimal128"),
    ("fractions", "Fraction"),
    ("httpx", "URL"),
    ("ipaddress", "IPv4Address IPv6Address IPv4Network IPv6Network"),
    ("pydantic", "AnyUrl AnyHttpUrl HttpUrl"),
    ("yarl", "URL"),
    ("zoneinfo", "ZoneInfo"),
)
_READERS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("_io", "BytesIO"): io.BytesIO.getvalue,
    ("_io", "StringIO"): io.StringIO.getvalue,
    ("builtins", "bytearray"): bytes,
    ("builtins", "memoryview"): bytes,
    ("array", "array"): list,
    **{(library, name): str for library, names in _AS_TEXT for name in names.split()},
}
# They are made up for each message, or only say how its text is packed.
_INCIDENTAL = ("date", "message-id", "mime-version", "content-type", "content-transfer-encoding")


def contents_of(value: Any) -> Any:
    """None for any other object, and for a buffer that is closed."""
    with contextlib.suppress(ValueError, LookupError):
        if issubclass(type(value), email.message.Message):
            return _mail(value)
        if read := _READERS.get(origin_of(type(value))):
            return read(value)
    return None


def _mail(message: Any) -> dict[str, Any]:
    base: Any = email.message.Message
    fields = ((name.lower(), text) for name, text in base.raw_items(message))
    shown: dict[str, Any] = {}
    for name, text in fields:
        if name not in _INCIDENTAL:
            shown[name] = f"{shown[name]}, {text}" if name in shown else str(text)
    if base.is_multipart(message):
        return shown | {"parts": [*map(_mail, base.get_payload(message))]}
    body = base.get_payload(message, decode=True)
    if body is not None and base.get_content_maintype(message) == "text":
        body = body.decode(base.get_content_charset(message) or "utf-8", "replace")
    return shown | {"body": body}
