"""Reads one tool call or result, and refuses whatever might be a call and is not understood."""

import re
from collections.abc import Collection

from shadow_core import RecordError
from shadow_core.arguments import unwrapped
from shadow_core.record import Json
from shadow_core.run import AskedCall
from shadow_core.wire.shapes import obj, string
from shadowlane.transcripts._forms import Fields, ToolResult, as_id, composed, first, is_set

NAME_KEYS = ("name", "toolName", "tool_name", "tool", "function_name")
CALL_ID_KEYS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters", "params", "tool_input", "toolInput")
_LABELS = frozenset({
    *NAME_KEYS, *CALL_ID_KEYS, "id", "type", "index", "status", "state", "part_kind", "requestor",
    "function", "custom", "server_name", "cache_control", "caller", "providerExecuted",
    "providerOptions", "provider_details", "provider_name",
})  # fmt: skip
_ABOUT_CALLS = re.compile(
    r"tool|function|invo[kc]|mcp|(?<![a-z])(call|action|command)s?(?![a-z])", re.IGNORECASE
)
_MAX_DEPTH = 6


def asked_call(entry: Json) -> AskedCall:
    outer = obj(entry)
    call = obj(outer.get("function")) or obj(outer.get("custom")) or outer
    if not (name := string(first(call, *NAME_KEYS))):
        raise RecordError("a tool call has no `name`")
    arguments = first(call, *_ARGUMENT_KEYS)
    if arguments is None:
        arguments = first(outer, *_ARGUMENT_KEYS)
    if arguments is None and not any(key in call for key in _ARGUMENT_KEYS):
        for key, value in (outer | call).items():
            if key not in _LABELS and value not in (None, "", [], {}):
                raise not_understood(f"the key {key[:40]!r} of a call to {name[:80]!r}")
    if isinstance(arguments, str) and arguments.strip() in ("", "null"):
        arguments = None
    return AskedCall(composed(name), unwrapped(arguments), as_id(first(outer, *CALL_ID_KEYS, "id")))


def tool_result(fields: Fields, value: Json, failed: bool = False) -> ToolResult:
    marked = is_set(first(fields, "is_error", "isError")) or is_set(fields.get("error"))
    return ToolResult(
        as_id(first(fields, *CALL_ID_KEYS, "id")),
        composed(string(first(fields, *NAME_KEYS))) or None,
        value,
        failed or marked or fields.get("status") in ("error", "failed"),
    )


def not_understood(what: str) -> RecordError:
    return RecordError(
        f"{what} might hold a tool call, and is not understood: rewrite it as `tool_calls` in "
        "OpenAI's form, or remove it if it holds none"
    )


def is_about_calls(word: str) -> bool:
    return bool(_ABOUT_CALLS.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", word)))


def refuse_unread(fields: Fields, read: Collection[str], calls: list[AskedCall]) -> None:
    """Of the keys that were not read, none may look like a call, other than a copy of `calls`."""
    for key, value in fields.items():
        if key in read or not value:
            continue
        inner = unwrapped(value)
        if isinstance(inner, dict | list):
            suspect = bool(inner) and not calls and is_about_calls(key)
            suspect = suspect or holds_call(inner, {call.tool for call in calls})
        else:
            suspect = not calls and key in ("tool", "function", "action", "tool_name", "toolName")
        if suspect:
            raise not_understood(f"the key {key[:40]!r}")


def holds_call(value: Json, known: Collection[str] = (), depth: int = 0) -> bool:
    """Whether there is a name with arguments in it. A tool's definition is no call."""
    if depth > _MAX_DEPTH:
        return False
    if isinstance(value, dict):
        name = first(value, *NAME_KEYS)
        has_arguments = any(key in value for key in _ARGUMENT_KEYS)
        is_schema = obj(value.get("parameters")).get("type") in ("object", "OBJECT")
        if isinstance(name, str) and has_arguments and not is_schema:
            return composed(name) not in known
        value = list(value.values())
    return isinstance(value, list) and any(holds_call(each, known, depth + 1) for each in value)
