"""Gemini's generateContent, where a stream is a series of whole responses."""

from typing import Any

from shadow_core.run import Turn
from shadow_core.wire._draft import Draft
from shadow_core.wire.shapes import count, obj, objects, string


class GeminiDraft(Draft):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._usage: dict[str, Any] = {}

    def add(self, event: dict[str, Any]) -> None:
        self.model = string(event.get("modelVersion")) or self.model
        if "promptTokenCount" in (usage := obj(event.get("usageMetadata"))):
            self._usage = usage
        if event.get("error"):
            self.fail(event["error"])
        if obj(event.get("promptFeedback")).get("blockReason"):
            self.complete, self.stopped = True, "filter"
        for candidate in objects(event.get("candidates")):
            if candidate.get("index"):
                continue
            for part in objects(obj(candidate.get("content")).get("parts")):
                if not part.get("thought"):
                    self.say(part.get("text"))
                if (call := obj(part.get("functionCall"))).get("name"):
                    self.ask(self.next_key(), call["name"], call.get("id"), call.get("args"))
            self.stop(candidate.get("finishReason"))
            self.complete = self.complete or bool(candidate.get("finishReason"))

    def fill_usage(self, turn: Turn) -> None:
        usage = self._usage
        prompt = count(usage.get("promptTokenCount"))
        if prompt is None or not self.complete:
            return
        # Within a usage report, Gemini leaves out a count that is zero.
        turn.cached_tokens = count(usage.get("cachedContentTokenCount")) or 0
        turn.reasoning_tokens = thoughts = count(usage.get("thoughtsTokenCount")) or 0
        turn.input_tokens = prompt + (count(usage.get("toolUsePromptTokenCount")) or 0)
        turn.output_tokens = thoughts + (count(usage.get("candidatesTokenCount")) or 0)
