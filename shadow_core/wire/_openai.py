"""OpenAI chat, with the servers that imitate it, and OpenAI Responses."""

from collections.abc import Hashable
from typing import Any

from shadow_core.run import Turn
from shadow_core.wire._draft import Draft
from shadow_core.wire.shapes import count, obj, objects, string, text_of


class ChatDraft(Draft):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._usage: dict[str, Any] = {}
        self._latest: tuple[int | None, str] = (None, "")
        self._ids: dict[int | None, str] = {}

    def add(self, event: dict[str, Any]) -> None:
        self.model = string(event.get("model")) or self.model
        usage = obj(event.get("usage")) or obj(obj(event.get("x_groq")).get("usage"))
        self._usage = usage or self._usage
        if event.get("error"):
            self.fail(event["error"])
        for choice in objects(event.get("choices")):
            if choice.get("index"):
                continue  # of several choices, an agent goes on with the first
            whole = obj(choice.get("message"))
            message = obj(choice.get("delta")) or whole
            # `text` is the older completions endpoint's.
            self.say(
                text_of(message.get("content") or message.get("refusal") or choice.get("text"))
            )
            for call in objects(message.get("tool_calls")):
                function = obj(call.get("function")) or obj(call.get("custom"))
                key = self.next_key() if message is whole else self._key(call)
                piece = function.get("arguments", function.get("input"))
                self.ask(key, function.get("name"), call.get("id"), piece)
            if function := obj(message.get("function_call")):
                self.ask("function_call", function.get("name"), "", function.get("arguments"))
            self.stop("refusal" if message.get("refusal") else choice.get("finish_reason"))
            self.complete = self.complete or bool(whole or choice.get("finish_reason"))

    def _key(self, call: dict[str, Any]) -> Hashable:
        # Some servers leave `index` out, or give every call index 0. A new call has a name and id.
        index = count(call.get("index"))
        call_id = string(call.get("id"))[:100]
        if index is None and not call_id:
            return self._latest
        if index not in self._ids or (call_id and obj(call.get("function")).get("name")):
            self._ids[index] = call_id
        self._latest = (index, self._ids[index])
        return self._latest

    def fill_usage(self, turn: Turn) -> None:
        if not self.complete and self.error is None:
            return  # a running count, which some servers send, is not the total
        usage = self._usage
        _fill_usage(turn, usage, "prompt_tokens", "completion_tokens")
        if turn.cached_tokens is None:
            turn.cached_tokens = count(usage.get("prompt_cache_hit_tokens"))
        total, counted = count(usage.get("total_tokens")), turn.tokens
        if total is not None and counted is not None and total > counted:
            # Gemini and xAI leave reasoning out of `completion_tokens`, and bill for it.
            turn.output_tokens = total - (turn.input_tokens or 0)
            turn.reasoning_tokens = turn.reasoning_tokens or total - counted


# Built-in tools that the client runs, with the field that holds their arguments.
_BUILT_IN = {
    "computer_call": "action",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
}
_CALLS = {"function_call": "arguments", "custom_tool_call": "input"} | _BUILT_IN
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesDraft(Draft):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._usage: dict[str, Any] = {}

    def add(self, event: dict[str, Any]) -> None:
        kind = string(event.get("type"))
        index = count(event.get("output_index"))
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self.say(event.get("delta"))
        elif kind.endswith(("function_call_arguments.delta", "custom_tool_call_input.delta")):
            self.ask(index, piece=event.get("delta"))
        elif kind == "response.output_item.added":
            item = obj(event.get("item"))
            if item.get("type") in ("function_call", "custom_tool_call"):
                self.ask(index, item.get("name"), item.get("call_id"))
        elif kind == "error":
            self.fail(event.get("error") or event)
        elif kind in _LAST_EVENTS:
            self._add_response(obj(event.get("response")))
            self.ended = True
        elif kind == "response.created":
            self.model = string(obj(event.get("response")).get("model"))
        elif "output" in event or event.get("error"):
            self._add_response(event)

    def _add_response(self, response: dict[str, Any]) -> None:
        self.model = string(response.get("model")) or self.model
        self._usage = obj(response.get("usage"))
        self.note_made(response.get("id"))
        self.stop(obj(response.get("incomplete_details")).get("reason"))
        self.complete = response.get("status") not in ("queued", "in_progress")
        if response.get("error"):
            self.fail(response["error"])
        if items := objects(response.get("output")):
            self.start_over()  # the last event repeats all that the deltas said
        for item in items:
            kind = string(item.get("type"))
            self.note_made((obj(item.get("environment")) or item).get("container_id"))
            if kind == "message":
                for part in objects(item.get("content")):
                    self.say(part.get("text") or part.get("refusal"))
                    self.stop(part.get("type"))
            elif kind in _CALLS:
                tool = kind.removesuffix("_call") if kind in _BUILT_IN else item.get("name")
                arguments = item.get(_CALLS[kind], item.get("actions"))
                self.ask(self.next_key(), tool, item.get("call_id"), arguments)

    def fill_usage(self, turn: Turn) -> None:
        _fill_usage(turn, self._usage, "input_tokens", "output_tokens")


def _fill_usage(turn: Turn, usage: dict[str, Any], sent: str, written: str) -> None:
    turn.input_tokens = count(usage.get(sent))
    turn.output_tokens = count(usage.get(written))
    details = obj(usage.get(f"{sent}_details"))
    turn.cached_tokens = count(details.get("cached_tokens"))
    turn.cache_write_tokens = count(details.get("cache_write_tokens"))
    turn.reasoning_tokens = count(obj(usage.get(f"{written}_details")).get("reasoning_tokens"))
