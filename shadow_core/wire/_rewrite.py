"""The same model call, put to another model or with another system prompt."""

import itertools
import re
from collections.abc import Collection
from typing import Any
from urllib.parse import quote

from shadow_core.wire._requests import ModelCall
from shadow_core.wire.shapes import is_instruction, obj, objects, string

_THINKERS = ("anthropic", "bedrock")


def with_model(call: ModelCall, path: str, model: str) -> tuple[str, dict[str, Any]]:
    """The path and body. Gemini, Vertex AI, Bedrock and Azure name the model in the path."""
    if call.model_in_path:
        # The path has an ARN's slash, and any other odd character, encoded or not.
        written = "".join(f"(?:{re.escape(c)}|(?i:%{ord(c):02x}))" for c in call.model or "")
        found = re.fullmatch(f"(.*)/{written}(.*)", path)
        before, after = found.groups() if found else ("", path)
        path = f"{before}/{quote(model.removeprefix('models/'), safe='@')}{after}"
    if "model" in call.body or not call.model_in_path:
        return path, call.body | {"model": model}
    return path, call.body


def with_system_prompt(call: ModelCall, body: dict[str, Any], text: str) -> dict[str, Any]:
    """Replace the instructions at the start. Those later in a conversation are part of it."""
    if call.api == "anthropic" or (call.api == "ollama" and "messages" not in body):
        return body | {"system": text}
    if call.api == "bedrock":
        return body | {"system": [{"text": text}]}
    if call.api == "gemini":
        kept = {key: value for key, value in body.items() if key != "system_instruction"}
        return kept | {"systemInstruction": {"parts": [{"text": text}]}}
    is_chat = call.api != "openai-responses"
    key = "messages" if is_chat else "input"
    messages = body.get(key)
    if isinstance(messages, list):
        rest = list(itertools.dropwhile(lambda message: is_instruction(obj(message)), messages))
        if is_chat:
            role = messages[0]["role"] if len(rest) < len(messages) else "system"
            rest.insert(0, {"role": role, "content": text})
        body = body | {key: rest}
    return body if is_chat else body | {"instructions": text}


def without_thinking(
    call: ModelCall, body: dict[str, Any], kept: Collection[str] = ()
) -> dict[str, Any]:
    """Drop Claude's earlier thinking, which is signed for just one prompt and its tools.

    Blocks with a signature in `kept` stay.
    """
    if call.api not in _THINKERS or not isinstance(body.get("messages"), list):
        return body

    def stays(block: Any) -> bool:
        return (signature := _signature(block)) is None or signature in kept

    messages = []
    for message in body["messages"]:
        blocks = obj(message).get("content")
        if not isinstance(blocks, list) or all(map(stays, blocks)):
            messages.append(message)
        elif rest := [*filter(stays, blocks)]:
            messages.append(message | {"content": rest})
    return body | {"messages": messages}


def signatures_in(call: ModelCall) -> set[str]:
    """Of each thinking block that a request sends back to Claude."""
    messages = objects(call.body.get("messages")) if call.api in _THINKERS else []
    found = (_signature(block) for each in messages for block in objects(each.get("content")))
    return {signature for signature in found if signature is not None}


def _signature(block: Any) -> str | None:
    """None unless the block is thinking. A redacted one is known by its data."""
    fields = obj(block)
    if "reasoningContent" in fields:
        content = obj(fields["reasoningContent"])
        signed = obj(content.get("reasoningText"))
        return string(signed.get("signature") or content.get("redactedContent"))
    if fields.get("type") in ("thinking", "redacted_thinking"):
        return string(fields.get("signature") or fields.get("data"))
    return None


def merged(body: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A JSON merge patch (RFC 7386): objects merge, and null removes a key."""
    body = dict(body)
    for key, change in changes.items():
        if change is None:
            body.pop(key, None)
        else:
            body[key] = merged(obj(body.get(key)), change) if isinstance(change, dict) else change
    return body


def for_shadow(call: ModelCall, body: dict[str, Any], ask_usage: bool = True) -> dict[str, Any]:
    """Leave nothing in the provider's store, and ask for the usage that the budget needs."""
    if call.api == "openai-responses" or (call.api == "openai-chat" and body.get("store")):
        body = body | {"store": False}
    if call.api == "openai-chat" and call.stream and ask_usage:
        body = merged(body, {"stream_options": {"include_usage": True}})
    return body
