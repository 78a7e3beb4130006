"""Anthropic Messages."""

from collections.abc import Hashable
from typing import Any

from shadow_core.run import Iteration, Turn
from shadow_core.wire._draft import Draft
from shadow_core.wire.shapes import count, obj, objects, string

_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "ephemeral_1h_input_tokens",
    "thinking_tokens",
)
_SUMMED = (
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
)
_MAX_ITERATIONS = 1000


class AnthropicDraft(Draft):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._usage: dict[str, int] = {}
        self._iterations: list[dict[str, Any]] = []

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
            self.note_made(obj(obj(event.get("delta")).get("container")).get("id"))
            self.stop(obj(event.get("delta")).get("stop_reason"))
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
        self.stop(message.get("stop_reason"))
        self.note_made(message.get("id"))
        self.note_made(obj(message.get("container")).get("id"))
        for block in objects(message.get("content")):
            self._add_block(self.next_key(), block)

    def _add_block(self, key: Hashable, block: dict[str, Any]) -> None:
        if block.get("type") == "text":
            self.say(block.get("text"))
        elif block.get("type") == "tool_use":
            self.ask(key, block.get("name"), block.get("id"), block.get("input"))

    def _add_usage(self, usage: dict[str, Any]) -> None:
        # Counts are running totals, and a later event leaves out those that did not change.
        self._usage |= _counts(usage)
        self._iterations = objects(usage.get("iterations"))[:_MAX_ITERATIONS] or self._iterations

    def fill_usage(self, turn: Turn) -> None:
        _fill(turn, self._usage)
        if not self.complete:
            turn.output_tokens = None
            return
        turn.reasoning_tokens = self._usage.get("thinking_tokens")
        if len(self._iterations) > 1 or any(i.get("type") != "message" for i in self._iterations):
            self._sum_iterations(turn)

    def _sum_iterations(self, turn: Turn) -> None:
        """The counts at the top leave out compaction and advisors, which are billed too."""
        turn.iterations = parts = []
        for usage in self._iterations:
            parts.append(Iteration(string(usage.get("model"))[:200] or None))
            _fill(parts[-1], _counts(usage))
        for name in _SUMMED:
            counts = [getattr(part, name) for part in parts]
            is_known = None not in counts or (name.startswith("cache") and any(counts))
            setattr(turn, name, sum(filter(None, counts)) if is_known else None)


def _counts(usage: dict[str, Any]) -> dict[str, int]:
    usage = usage | obj(usage.get("output_tokens_details")) | obj(usage.get("cache_creation"))
    return {name: value for name in _COUNTS if (value := count(usage.get(name))) is not None}


def _fill(part: Turn | Iteration, usage: dict[str, int]) -> None:
    part.cached_tokens = usage.get("cache_read_input_tokens")
    part.cache_write_tokens = usage.get("cache_creation_input_tokens")
    part.cache_write_1h_tokens = usage.get("ephemeral_1h_input_tokens") or None
    part.output_tokens = usage.get("output_tokens")
    if "input_tokens" in usage:  # which leaves out what was read from or written to the cache
        cache = (part.cached_tokens or 0) + (part.cache_write_tokens or 0)
        part.input_tokens = usage["input_tokens"] + cache
