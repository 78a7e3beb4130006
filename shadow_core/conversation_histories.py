"""Tells the conversation of a model request that has no key, by the messages that it begins with.

Each turn repeats its conversation so far, so the first user's message names the conversation. That
fails where many begin alike, with "Hi" or a prompt's examples. Such a beginning shows itself by the
many ways in which it goes on, and the message after it then names the conversation.

A client may drop its oldest messages. What then comes first was seen later in an earlier turn,
whose name it takes.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from shadow_core.conversation_keys import Conversation
from shadow_core.record import Json
from shadow_core.wire import ModelCall, system_prompt
from shadow_core.wire.shapes import is_instruction
from shadow_core.wire.tool_results import messages_of

SOURCE = "their first messages"

_MOST_WAYS = 8  # in which one conversation goes on from one message, by retries and edits
_MOST_MESSAGES = 60
_OVERLAP = 3  # messages in a row, by which a shortened history is known again
_REMEMBERED = 50_000
# A client moves its cache marks with each turn, and may send a text as a list of parts.
_FRAMING = ("cache_control", "cachePoint", "type")
_DEEPEST = 16


class Histories:
    """Until a shared beginning has shown itself, its conversations count as one."""

    def __init__(self) -> None:
        self._ways: dict[str, set[str]] = {}  # by the digest of some messages: what came next
        self._seen_in: dict[str, str] = {}  # by the digest of later messages: their conversation

    def conversation(self, call: ModelCall) -> Conversation | None:
        messages = _messages(call.body)[:_MOST_MESSAGES]
        first = next((i for i, each in enumerate(messages) if each.get("role") == "user"), None)
        if first is None:
            return None
        key = so_far = _digest("", messages[: first + 1])
        each, naming = [_digest("", message) for message in messages], first
        for place in range(first + 1, len(messages)):
            before, so_far = so_far, _digest(so_far, each[place])
            if self._is_shared(before, so_far):
                key, naming = so_far, place
        key = self._continued(key, each[naming:])
        # The instructions may hold the time, so they count only where nothing else differs.
        whole = _digest(so_far, system_prompt(call.api, call.body))
        is_template = len(messages) < _MOST_MESSAGES and self._is_shared(f"{so_far}.", whole)
        return Conversation.of(whole if is_template else key, SOURCE)

    def _continued(self, key: str, messages: list[str]) -> str:
        """`messages` are digests, from the one that would name the conversation."""
        starts = range(len(messages) - _OVERLAP + 1)
        rows = [_digest("", [*messages[at : at + _OVERLAP]]) for at in starts]
        key = self._seen_in.get(rows[0], key) if rows else key
        self._seen_in |= dict.fromkeys(rows[1:], key)
        if len(self._seen_in) > _REMEMBERED:
            self._seen_in = dict([*self._seen_in.items()][-_REMEMBERED // 2 :])
        return key

    def _is_shared(self, beginning: str, way: str) -> bool:
        ways = self._ways.pop(beginning, set())
        self._ways[beginning] = ways  # last, so that a shared one is never forgotten
        if len(self._ways) > _REMEMBERED:
            self._ways = dict([*self._ways.items()][-_REMEMBERED // 2 :])
        if len(ways) <= _MOST_WAYS:
            ways.add(way)
        return len(ways) > _MOST_WAYS


def _messages(body: dict[str, Any]) -> list[dict[str, Any]]:
    if isinstance(text := body.get("input"), str):
        return [{"role": "user", "content": text}]
    # Gemini lets a user's message go without a role.
    whole = ({"role": "user"} | each if "parts" in each else each for each in messages_of(body))
    return [each for each in whole if not is_instruction(each)]


def _digest(before: str, value: Json) -> str:
    text = json.dumps([before, *_content(value, 0)])
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def _content(value: Json, depth: int) -> Iterator[Json]:
    if isinstance(value, dict):
        value = [value[name] for name in sorted(value) if name not in _FRAMING]
    if isinstance(value, list):
        for item in value if depth < _DEEPEST else ():
            yield from _content(item, depth + 1)
    elif value is not None:
        yield value
