"""Reads a list of messages, in any of the forms that `_parts` knows."""

from collections.abc import Iterator

from shadow_core import RecordError
from shadow_core.arguments import unwrapped
from shadow_core.record import Json
from shadow_core.run import AskedCall
from shadow_core.wire.shapes import obj, objects, string
from shadowlane.transcripts._calls import CALL_ID_KEYS, asked_call, refuse_unread, tool_result
from shadowlane.transcripts._forms import ChatMessage, Fields, first
from shadowlane.transcripts._parts import add_invocation, add_part, result_value
from shadowlane.transcripts._text import parts_in

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "request"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "response"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_CALL_LISTS = ("tool_calls", "toolCalls", "invalid_tool_calls")
_ONE_CALL = ("function_call", "functionCall")
_USAGE = ("usage", "usage_metadata", "usageMetadata")
_READ = frozenset({
    "role", "content", "parts", "contents", "additional_kwargs", "toolInvocations",
    *_CALL_LISTS, *_ONE_CALL, *_USAGE,
})  # fmt: skip


def read_messages(entries: Json) -> list[ChatMessage]:
    if not isinstance(entries := unwrapped(entries), list):
        raise RecordError("`messages` is not a list")
    messages: list[ChatMessage] = []
    was_item = False
    for number, entry in enumerate(entries, 1):
        try:
            fields = _unwrap(entry)
            if (role := string(fields.get("role"))) and _is_tools_name(role, messages):
                fields = fields | {"role": "tool", "name": role}
            is_item = _is_item(fields)
            for message in [_item(fields)] if is_item else _messages(fields):
                # The Responses API lists the pieces of one turn as separate items.
                is_piece = is_item or (was_item and fields.get("type") == "message")
                if is_piece and messages and messages[-1].role == message.role == "assistant":
                    messages[-1].text += message.text
                    messages[-1].calls += message.calls
                    messages[-1].results += message.results
                else:
                    messages.append(message)
            was_item = is_item
        except RecordError as error:
            raise RecordError(f"message {number}: {error}") from None
    return messages


def is_message(entry: Json) -> bool:
    if not isinstance(entry, dict):
        return False
    fields = _unwrap(entry)
    has_content = "content" in fields or "parts" in fields
    return "role" in fields or (has_content and _role_of(fields) in _ROLES) or _is_item(fields)


def _unwrap(entry: Json) -> Fields:
    """LangChain also saves a message as a pair, under `data`, or as a constructor's arguments."""
    if isinstance(entry, list) and len(entry) == 2 and isinstance(entry[0], str):
        return {"role": entry[0], "content": entry[1]}
    if not isinstance(entry, dict):
        hint = (
            ": if it is a Python object's repr, save it as JSON" if isinstance(entry, str) else ""
        )
        raise RecordError(f"this is not an object{hint}")
    if "role" in entry:
        return entry
    if "lc" in entry and isinstance(path := entry.get("id"), list) and path:
        return obj(entry.get("kwargs")) | {"type": path[-1]}
    if "content" in obj(entry.get("data")):
        return {"type": entry.get("type")} | obj(entry["data"])
    return entry


def _is_tools_name(role: str, earlier: list[ChatMessage]) -> bool:
    """Langfuse's handler for LangChain.js gives a result the name of its tool as a role."""
    return role.lower() not in _ROLES and any(
        call.tool == role for message in earlier for call in message.calls
    )


def _role_of(fields: Fields) -> str:
    role = string(first(fields, "role", "type", "kind")).strip().lower()
    return role.removesuffix("chunk").removesuffix("message")


def _is_item(fields: Fields) -> bool:
    kind = string(fields.get("type"))
    is_call = kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_")
    return "role" not in fields and (is_call or kind in ("reasoning", "compaction"))


def _item(fields: Fields) -> ChatMessage:
    is_result = fields["type"].endswith(("_output", "_response"))
    message = ChatMessage("tool" if is_result else "assistant")
    add_part(message, fields)
    return message


def _messages(fields: Fields) -> Iterator[ChatMessage]:
    if (role := _ROLES.get(given := _role_of(fields))) is None:
        found = f"the role is {given[:40]!r}" if given else "there is no `role`"
        raise RecordError(f"{found}: use one of system, developer, user, assistant, tool, function")
    if instructions := string(fields.get("instructions")):
        yield ChatMessage("system", instructions)
    content = fields.get("parts") or fields.get("contents") or fields.get("content")
    parts = content if isinstance(content, list) else [content]
    if role == "tool":
        yield _tool_message(fields, content, parts)
        return
    steps = [ChatMessage(role)]
    for part in parts:
        if obj(part).get("part_kind") == "system-prompt":
            yield ChatMessage("system", string(obj(part).get("content")))
        elif obj(part).get("type") == "step-start" and (steps[-1].text or steps[-1].calls):
            steps.append(ChatMessage(role))  # Vercel keeps all of an answer's turns in one message
        else:
            add_part(steps[-1], part)
    message = steps[-1]
    if content is not fields.get("content") and not any(step.text for step in steps):
        message.text = string(fields.get("content"))
    message.text = message.text or string(fields.get("refusal"))
    _add_listed_calls(message, fields, [call for step in steps for call in step.calls])
    calls = [call for step in steps for call in step.calls]
    if role == "assistant":
        refuse_unread(fields, _READ, calls)
        refuse_unread(obj(fields.get("additional_kwargs")), _READ, calls)
        about = obj(fields.get("response_metadata")) | fields
        message.usage = obj(first(about, *_USAGE, "token_usage"))
        message.model = string(first(about, "model", "model_name")) or None
    elif calls and fields.get("requestor", role) == "user" and "turn_idx" in fields:
        message.calls = []  # tau2-bench's simulated user has tools of its own
    elif calls:
        raise RecordError(f"a tool call is in a message whose role is {given!r}, not assistant")
    yield from steps


def _add_listed_calls(message: ChatMessage, fields: Fields, in_parts: list[AskedCall]) -> None:
    listed = _listed_calls(fields) or _listed_calls(obj(fields.get("additional_kwargs")))
    if listed:
        # Some exports give each call both in a list and as a part.
        ids, tools = {call.id for call in listed}, {call.tool for call in listed}
        message.calls = listed + [
            call
            for call in message.calls
            if call.tool not in tools or (call.id and None not in ids and call.id not in ids)
        ]
    for entry in objects(fields.get("invalid_tool_calls")):
        if entry.get("id"):  # LangChain could not parse it, so it never ran
            message.results.append(tool_result(entry, entry.get("error"), failed=True))
    if not in_parts:
        for invocation in objects(fields.get("toolInvocations")):
            add_invocation(message, invocation)


def _listed_calls(fields: Fields) -> list[AskedCall]:
    entries = []
    for key in _CALL_LISTS:
        if listed := unwrapped(fields.get(key)):
            if not isinstance(listed, list):
                raise RecordError(f"`{key}` is not a list")
            entries += listed
    if not entries and (call := first(fields, *_ONE_CALL)):
        entries = [unwrapped(call)]
    return list(map(asked_call, entries))


def _tool_message(fields: Fields, content: Json, parts: list[Json]) -> ChatMessage:
    message = ChatMessage("tool")
    if obj(content).get("type") == "function" or "input_schema" in obj(content):
        message.tools = [content]  # Langfuse lists LangChain's tools among the messages
        return message
    for part in (isinstance(content, str) and parts_in(content)) or objects(parts):
        if _is_result(part):
            add_part(message, part)
    if not message.results and fields.get("requestor") != "user":
        # A message's own `id` names its call only in tau2-bench.
        has_own_id = "requestor" not in fields and not any(key in fields for key in CALL_ID_KEYS)
        about = fields | {"id": None} if has_own_id else fields
        message.results = [tool_result(about, result_value(content))]
    return message


def _is_result(part: Fields) -> bool:
    """A tool's own output may be any JSON, so only these are taken for parts."""
    kind = string(part.get("type"))
    return kind.endswith(("tool_result", "tool-result", "tool-error", "tool_call_response")) or any(
        part.get(key) for key in ("functionResponse", "function_response", "toolResult")
    )
