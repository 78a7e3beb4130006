"""Anthropic Messages."""

from collections.abc import Hashable
from typing import Any

from shadow_core.run import Turn
from shadow_core.wire._draft import Draft
from shadow_core.wire.shapes import count, obj, objects, string

_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "thinking_tokens",
)


class AnthropicDraft(Draft):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._usage: dict[str, int] = {}

    def add(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        index = count(event.get("index"))
        if kind == "content_block_delta":
            delta = obj(event.get("delta"))
            self.say(delta.get("text"))
            if self.has_call(index):  # tools that the provider runs stream their input too
                self.ask(index, piece=delta.get("partial_json"))
        elif kind == "content_block_start":
            self._add_block(index, obj(event.get("content_block")))
        elif kind == "message_start":
            self._add_message(obj(event.get("message")))
        elif kind == "message_delta":
            self._add_usage(obj(event.get("usage")))
            self.complete = True
        elif kind == "message_stop":
            self.ended = True
        elif event.get("error"):
            self.fail(event["error"])
        elif isinstance(event.get("content"), list):
            self._add_message(event)
            self.complete = True

    def _add_message(self, message: dict[str, Any]) -> None:
        self.model = string(message.get("model"))
        self._add_usage(obj(message.get("usage")))
        for block in objects(message.get("content")):
            self._add_block(self.next_key(), block)

    def _add_block(self, key: Hashable, block: dict[str, Any]) -> None:
        if block.get("type") == "text":
            self.say(block.get("text"))
        elif block.get("type") == "tool_use":
            self.ask(key, block.get("name"), block.get("id"), block.get("input"))

    def _add_usage(self, usage: dict[str, Any]) -> None:
        # Counts are running totals, and a later event leaves out those that did not change.
        usage = usage | obj(usage.get("output_tokens_details"))
        for name in _COUNTS:
            if (value := count(usage.get(name))) is not None:
                self._usage[name] = value

    def fill_usage(self, turn: Turn) -> None:
        usage = self._usage
        turn.cached_tokens = usage.get("cache_read_input_tokens")
        turn.cache_write_tokens = usage.get("cache_creation_input_tokens")
        if "input_tokens" in usage:  # which leaves out what was read from or written to the cache
            cache = (turn.cached_tokens or 0) + (turn.cache_write_tokens or 0)
            turn.input_tokens = usage["input_tokens"] + cache
        if self.complete:
            turn.output_tokens = usage.get("output_tokens")
            turn.reasoning_tokens = usage.get("thinking_tokens")
