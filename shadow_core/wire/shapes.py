"""Readers for JSON of unknown shape: what has the wrong type reads as absent."""

import contextlib
import json
from typing import Any

from shadow_core.record import Json

_MAX_COUNT = 10**12
_LONG = 2000  # bytes


def loads(data: bytes | bytearray | str) -> Json:
    """The parsed value, or None."""
    if type(data) is bytes and len(data) > _LONG:
        import pydantic_core  # not at the top, where `import dryrun` would load it

        # Three times as fast. It refuses half a surrogate pair and deep nesting, which json reads.
        with contextlib.suppress(ValueError):
            return pydantic_core.from_json(data, cache_strings="keys")
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def obj(value: Json) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def objects(value: Json) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Json) -> str:
    return value if isinstance(value, str) else ""


def count(value: Json) -> int | None:
    return value if type(value) is int and 0 <= value < _MAX_COUNT else None


def is_instruction(message: Json) -> bool:
    return obj(message).get("role") in ("system", "developer")


def text_of(content: Json) -> str:
    """The text of a message's content: a string, a list of parts, or Gemini's `{parts}`."""
    if isinstance(content, str):
        return content
    parts = content.get("parts") if isinstance(content, dict) else content
    if isinstance(parts, dict):
        parts = [parts]
    return "".join(string(part.get("text")) for part in objects(parts))
