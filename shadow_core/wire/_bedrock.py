"""Bedrock's Converse, and InvokeModel for the models that have no API of their own."""

from typing import Any

from shadow_core.run import Turn
from shadow_core.wire._draft import Draft
from shadow_core.wire.shapes import count, obj, objects, string


class BedrockDraft(Draft):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._usage: dict[str, Any] = {}

    def add(self, event: dict[str, Any]) -> None:
        if block := obj(event.get("contentBlockDelta")):
            delta, index = obj(block.get("delta")), count(block.get("contentBlockIndex"))
            self.say(delta.get("text"))
            if self.has_call(index):
                self.ask(index, piece=obj(delta.get("toolUse")).get("input"))
        elif block := obj(event.get("contentBlockStart")):
            if use := _client_tool_use(obj(block.get("start"))):
                index = count(block.get("contentBlockIndex"))
                self.ask(index, use.get("name"), use.get("toolUseId"))
        elif "messageStop" in event:
            self.stop(obj(event["messageStop"]).get("stopReason"))
            self.complete = True
        elif "metadata" in event:
            self._usage = obj(obj(event["metadata"]).get("usage"))
        elif message := obj(obj(event.get("output")).get("message")):
            self._add_message(message)
            self.stop(event.get("stopReason"))
            self._usage, self.complete = obj(event.get("usage")), True
        elif error := event.get("error") or string(event.get("message") or event.get("Message")):
            self.fail(error)
        else:
            self._add_completion(event)

    def _add_message(self, message: dict[str, Any]) -> None:
        for block in objects(message.get("content")):
            self.say(block.get("text"))
            for cited in objects(obj(block.get("citationsContent")).get("content")):
                self.say(cited.get("text"))
            if use := _client_tool_use(block):
                self.ask(self.next_key(), use.get("name"), use.get("toolUseId"), use.get("input"))

    def _add_completion(self, event: dict[str, Any]) -> None:
        """Llama, Mistral and Titan, which take a prompt."""
        for part in [event, *objects(event.get("outputs") or event.get("results"))[:1]]:
            self.say(part.get("generation") or part.get("outputText") or part.get("text"))
            self.stop(reason := part.get("stop_reason") or part.get("completionReason"))
            self.complete |= bool(reason)
        metrics = obj(event.get("amazon-bedrock-invocationMetrics"))
        sent = metrics.get("inputTokenCount", event.get("prompt_token_count"))
        written = metrics.get("outputTokenCount", event.get("generation_token_count"))
        if sent is not None:
            self._usage = {"inputTokens": sent, "outputTokens": written}

    def fill_usage(self, turn: Turn) -> None:
        usage = self._usage
        # Nova's own API, under InvokeModel, ends these two names with `Count`.
        turn.cached_tokens, turn.cache_write_tokens = (
            count(usage.get(f"{name}Tokens", usage.get(f"{name}TokenCount")))
            for name in ("cacheReadInput", "cacheWriteInput")
        )
        for detail in objects(usage.get("cacheDetails")):
            if detail.get("ttl") == "1h":
                turn.cache_write_1h_tokens = count(detail.get("inputTokens"))
        if (fresh := count(usage.get("inputTokens"))) is not None:
            turn.input_tokens = fresh + (turn.cached_tokens or 0) + (turn.cache_write_tokens or 0)
        turn.output_tokens = count(usage.get("outputTokens"))


def _client_tool_use(block: dict[str, Any]) -> dict[str, Any]:
    use = obj(block.get("toolUse"))
    return {} if use.get("type") == "server_tool_use" else use
