"""What a scripted model is asked and what it answers, the same for every provider's API."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from shadow_core.wire import Api, offered_tools, system_prompt, text_of


@dataclass(frozen=True)
class Reply:
    """One answer of a scripted model. `Reply()` is an empty one."""

    text: str = ""
    _: KW_ONLY
    # (tool, arguments); several are parallel calls. Arguments given as a string are sent as is.
    calls: Sequence[tuple[str, Mapping[str, Any] | str]] = ()
    usage: bool = True  # False: report no token counts
    input_tokens: int | None = None  # default: a quarter of the request's length
    output_tokens: int | None = None
    cached_tokens: int = 0  # part of input_tokens
    reasoning_tokens: int = 0  # part of output_tokens
    status: int = 200  # 400 or more: an error in the provider's form, with `text` as its message
    retry_after: float = 0.01  # seconds, sent with an error so that an SDK's retry is quick
    delay: float = 0  # seconds before the first byte
    pace: float = 0  # seconds after each streamed event
    # "output": text and arguments stop halfway, as at a token limit. "body": the response does.
    truncate: Literal["output", "body"] | None = None


@dataclass(frozen=True)
class Prompt:
    """One request to a scripted model."""

    api: Api
    model: str
    stream: bool
    system: str
    messages: list[tuple[str, str]]  # (role, text), where role is user, assistant or tool
    results: list[tuple[str, str]]  # (tool, result) since the user last spoke
    tools: list[str]  # the names on offer
    body: dict[str, Any] = field(repr=False)
    headers: dict[str, str] = field(repr=False)

    @property
    def user(self) -> str:
        """What the user said last."""
        return next((text for role, text in reversed(self.messages) if role == "user"), "")

    @property
    def last(self) -> str:
        """The last message: the user's, or a tool's result."""
        return self.messages[-1][1] if self.messages else ""


def read_prompt(
    api: Api, model: str, stream: bool, body: dict[str, Any], headers: dict[str, str]
) -> Prompt:
    messages: list[tuple[str, str]] = []
    results: list[tuple[str, str]] = []
    names: dict[str, str] = {}
    for role, text, call_id in _READERS[api](body):
        if role == "call":
            names[call_id] = text
        elif role == "tool":
            results.append((names.get(call_id, call_id), text))
            messages.append((role, text))
        elif text and role in ("user", "assistant"):
            messages.append((role, text))
            if role == "user":
                results.clear()
    system = system_prompt(api, body) or ""
    return Prompt(api, model, stream, system, messages, results, offered_tools(body), body, headers)


_Entries = Iterator[tuple[str, str, str]]  # role or "call", text or tool name, call id


def _chat(body: dict[str, Any]) -> _Entries:
    for message in body.get("messages", ()):
        yield message["role"], text_of(message.get("content")), message.get("tool_call_id", "")
        for call in message.get("tool_calls") or ():
            yield "call", call["function"]["name"], call["id"]


def _responses(body: dict[str, Any]) -> _Entries:
    items = body.get("input", ())
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if item.get("type") == "function_call":
            yield "call", item["name"], item["call_id"]
        elif item.get("type") == "function_call_output":
            yield "tool", text_of(item["output"]), item["call_id"]
        else:
            yield item.get("role", ""), text_of(item.get("content")), ""


def _anthropic(body: dict[str, Any]) -> _Entries:
    for message in body.get("messages", ()):
        content = message["content"]
        for block in () if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                yield "call", block["name"], block["id"]
            elif block["type"] == "tool_result":
                yield "tool", text_of(block.get("content")), block["tool_use_id"]
        yield message["role"], text_of(content), ""


def _gemini(body: dict[str, Any]) -> _Entries:
    for content in body.get("contents", ()):
        for part in content.get("parts", ()):
            if result := part.get("functionResponse") or part.get("function_response"):
                yield "tool", json.dumps(result.get("response")), result["name"]
        yield "assistant" if content.get("role") == "model" else "user", text_of(content), ""


_READERS = {
    "openai-chat": _chat,
    "openai-responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
}
