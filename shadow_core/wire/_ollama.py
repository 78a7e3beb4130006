"""Ollama's own API, where a stream is one JSON object to a line."""

from typing import Any

from shadow_core.run import Turn
from shadow_core.wire._draft import Draft
from shadow_core.wire.shapes import count, obj, objects, string


class OllamaDraft(Draft):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._last: dict[str, Any] = {}

    def add(self, event: dict[str, Any]) -> None:
        self.model = string(event.get("model")) or self.model
        if event.get("error"):
            self.fail(event["error"])
        message = obj(event.get("message"))
        self.say(message.get("content") or event.get("response"))
        for call in objects(message.get("tool_calls")):
            asked = obj(call.get("function"))
            self.ask(self.next_key(), asked.get("name"), call.get("id"), asked.get("arguments"))
        if event.get("done") is True:
            self.stop(event.get("done_reason"))
            self._last, self.complete, self.ended = event, True, True

    def fill_usage(self, turn: Turn) -> None:
        turn.input_tokens = count(self._last.get("prompt_eval_count"))
        turn.output_tokens = count(self._last.get("eval_count"))
