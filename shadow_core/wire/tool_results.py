"""The tool results that a request hands back to a model, in any of the APIs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from shadow_core.wire.shapes import obj, objects, string


class ReturnedResult(NamedTuple):
    id: str
    tool: str  # empty where the API gives only the id
    content: Any
    is_error: bool = False


def messages_of(body: dict[str, Any]) -> list[dict[str, Any]]:
    return objects(body.get("messages") or body.get("input") or body.get("contents"))


def tool_results(body: dict[str, Any]) -> Iterator[ReturnedResult]:
    for message in messages_of(body):
        if message.get("role") in ("tool", "function") and "parts" not in message:
            name = string(message.get("name") or message.get("tool_name"))
            yield ReturnedResult(string(message.get("tool_call_id")), name, message.get("content"))
        elif string(message.get("type")).endswith("_output"):
            key = string(message.get("call_id") or message.get("id"))
            yield ReturnedResult(key, "", message.get("output"))
        else:
            for part in objects(message.get("content") or message.get("parts")):
                yield from _in_part(part)


def last_results(body: dict[str, Any]) -> list[str]:
    """The ids of the results that the model has not answered yet."""
    ids: list[str] = []
    for message in reversed(messages_of(body)):
        if message.get("role") in ("assistant", "model") or message.get("type") == "function_call":
            break
        ids[:0] = [each.id[:200] for each in tool_results({"messages": [message]}) if each.id]
    return ids


def _in_part(part: dict[str, Any]) -> Iterator[ReturnedResult]:
    if part.get("type") == "tool_result":
        failed = part.get("is_error") is True
        yield ReturnedResult(string(part.get("tool_use_id")), "", part.get("content"), failed)
    elif result := obj(part.get("functionResponse") or part.get("function_response")):
        name = string(result.get("name"))
        yield ReturnedResult(string(result.get("id")), name, result.get("response"))
    elif result := obj(part.get("toolResult")):
        failed = result.get("status") == "error"
        yield ReturnedResult(string(result.get("toolUseId")), "", result.get("content"), failed)
