"""The one form into which every file is read."""

import unicodedata
from dataclasses import dataclass, field
from typing import Any

from shadow_core.record import Json
from shadow_core.run import AskedCall

Fields = dict[str, Any]


@dataclass(slots=True)
class ToolResult:
    call_id: str | None
    tool: str | None
    value: Json
    failed: bool = False


@dataclass(slots=True)
class ChatMessage:
    role: str  # system, user, assistant or tool; `code` for a call that no model asked for
    text: str = ""
    calls: list[AskedCall] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    usage: Fields = field(default_factory=dict)
    model: str | None = None
    error: str | None = None
    has_media: bool = False
    turns_before: int = 0
    # A trace gives each turn's own request. In a transcript it is all that came before.
    prompt: "list[ChatMessage] | None" = None
    tools: list[Json] = field(default_factory=list)


@dataclass(slots=True)
class Transcript:
    id: str | None
    messages: list[ChatMessage]
    fields: Fields  # what `--pair-by` may name
    conversation: str | None = None
    tools: list[Json] = field(default_factory=list)
    model: str | None = None
    version: str = ""
    usage: Fields = field(default_factory=dict)
    seconds: float | None = None
    error: str | None = None


def first(fields: Fields, *keys: str) -> Any:
    """The value of the first key that has one, since each tool spells a key in its own way."""
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def as_id(value: Json) -> str | None:
    """17, 17.0 and "17" are one id, since tools rewrite one as another."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return (composed(str(value).strip()) or None) if type(value) in (str, int, float) else None


def composed(text: str) -> str:
    """macOS writes an accent as a character of its own, which looks the same."""
    return unicodedata.normalize("NFC", text)


def is_set(flag: Json) -> bool:
    return bool(flag) and not (isinstance(flag, str) and flag.lower() in ("false", "none", "null"))
