"""The conversation so far, as a model request holds it."""

import hashlib
import json
from typing import Any

from shadow_core.wire.shapes import objects

_MOST_MESSAGES = 40
_MOST_CHARACTERS = 200
_INSTRUCTIONS = ("system", "developer")
_TEXT_FIELDS = ("text", "content", "parts", "output")


def conversation_lines(body: dict[str, Any]) -> list[str]:
    """A short line for each message, without the instructions and the ids, in any API."""
    given = body.get("messages") or body.get("input") or body.get("contents")
    messages = [{"role": "user", "content": given}] if isinstance(given, str) else objects(given)
    messages = [each for each in messages if each.get("role") not in _INSTRUCTIONS]
    lines = [_line(each) for each in messages[-_MOST_MESSAGES:]]
    earlier = len(messages) - len(lines)
    return [f"({earlier} earlier messages)", *lines] if earlier else lines


def _line(message: dict[str, Any]) -> str:
    text = _text(message, 0) or "(no text)"
    if len(text) > _MOST_CHARACTERS:
        digest = hashlib.blake2b(json.dumps(text).encode(), digest_size=3).hexdigest()
        # At a space, so that redaction never meets the first half of a secret.
        text = f"{text[:_MOST_CHARACTERS].rpartition(' ')[0].rstrip('0123456789 -')}… #{digest}"
    return f"{str(message.get('role') or message.get('type') or 'user')[:32]}: {text}"


def _text(value: Any, depth: int) -> str:
    if isinstance(value, str):
        return value.strip()
    parts = [value.get(name) for name in _TEXT_FIELDS] if isinstance(value, dict) else value
    if depth > 6 or not isinstance(parts, list):
        return ""
    return " ".join(filter(None, (_text(part, depth + 1) for part in parts if part)))
