"""The parts of a message. Each form has one reader, which says whether it knew the part."""

from shadow_core import RecordError
from shadow_core.record import Json
from shadow_core.run import AskedCall
from shadow_core.wire.shapes import obj, string
from shadowlane.transcripts._calls import (
    CALL_ID_KEYS,
    asked_call,
    holds_call,
    is_about_calls,
    not_understood,
    refuse_unread,
    tool_result,
)
from shadowlane.transcripts._forms import ChatMessage, Fields, as_id, composed, first
from shadowlane.transcripts._text import parts_in

_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")
_TEXT_KEYS = ("type", "text", "content", "refusal", "annotations", "citations")
_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri", "inline", "binary")
_ITEM_LABELS = ("id", "call_id", "type", "status", "results", "result", "outputs", "container_id")


def add_part(message: ChatMessage, part: Json) -> None:
    if isinstance(part, str):
        _add_text(message, part)
    elif isinstance(part, list):
        if holds_call(part):
            raise not_understood("a list inside the content")
    elif isinstance(part, dict):
        kind = string(first(part, "part_kind", "type"))
        if kind == "non_standard":  # LangChain's wrapper around a provider's own part
            add_part(message, part.get("value"))
        elif not any(read(message, part, kind) for read in _READERS):
            _pass_over(message, part, kind)


def _add_text(message: ChatMessage, text: str) -> None:
    parts = parts_in(text)
    # A user may paste a call, and has not made one.
    if parts is None or (message.role != "assistant" and holds_call(list(parts))):
        message.text += text
    else:
        for part in parts:
            add_part(message, part)


def result_value(content: Json) -> Json:
    """A result's text where it is only text, and otherwise the result as it is."""
    parts = content if isinstance(content, list) else [content]
    if len(parts) == 1 and obj(parts[0]).keys() == {"json"}:
        return obj(parts[0])["json"]
    texts = [
        part if isinstance(part, str) else string(obj(part).get("text"))
        for part in parts
        if isinstance(part, str) or obj(part).get("type") in _TEXT_TYPES or [*obj(part)] == ["text"]
    ]
    return "".join(texts) or content


def _pass_over(message: ChatMessage, part: Fields, kind: str) -> None:
    if is_about_calls(kind) or holds_call(part):
        raise not_understood(f"a part of type {kind[:40]!r}" if kind else "a part with no `type`")
    refuse_unread(part, (), [])
    names = [kind, *(key for key, value in part.items() if value)]
    message.has_media |= any(word in name.lower() for name in names for word in _MEDIA)


def _text(message: ChatMessage, part: Fields, kind: str) -> bool:
    if kind not in _TEXT_TYPES and (kind or not isinstance(part.get("text"), str)):
        return False
    refuse_unread(part, _TEXT_KEYS, [])
    if not part.get("thought"):
        text = first(part, "text", "content", "refusal")
        _add_text(message, string(obj(text).get("value", text)))
    return True


def _anthropic(message: ChatMessage, part: Fields, kind: str) -> bool:
    if kind in ("tool_use", "mcp_tool_use", "server_tool_use"):
        message.calls.append(asked_call(part))
    elif kind.endswith("tool_result"):
        failed = string(obj(part.get("content")).get("type")).endswith("_error")
        value = result_value(first(part, "content", "output"))
        message.results.append(tool_result(part, value, failed))
    else:
        return False
    return True


def _gen_ai(message: ChatMessage, part: Fields, kind: str) -> bool:
    """OpenTelemetry's parts. LangChain's standard blocks share their names."""
    if kind in ("tool_call", "invalid_tool_call", "server_tool_call", "function"):
        message.calls.append(asked_call(part))
    elif kind in ("tool_call_response", "server_tool_call_response"):
        message.results.append(tool_result(part, first(part, "response", "result")))
    else:
        return False
    return True


def _responses(message: ChatMessage, part: Fields, kind: str) -> bool:
    if kind in ("function_call", "custom_tool_call"):
        message.calls.append(asked_call(part))
    elif kind == "mcp_call":
        message.calls.append(asked_call(part))
        message.results.append(tool_result(part, part.get("output")))
    elif kind.endswith("_call_output"):
        message.results.append(tool_result(part, result_value(part.get("output"))))
    elif kind.removesuffix("_call") in _HOSTED and kind.endswith("_call"):
        arguments = {key: value for key, value in part.items() if key not in _ITEM_LABELS}
        call_id = as_id(first(part, *CALL_ID_KEYS, "id"))
        message.calls.append(AskedCall(kind.removesuffix("_call"), arguments, call_id))
    else:  # neither a list of tools nor a request for approval runs one
        return kind in ("mcp_list_tools", "mcp_approval_request", "mcp_approval_response")
    return True


_HOSTED = (
    *("web_search", "file_search", "tool_search", "code_interpreter", "image_generation"),
    *("computer", "shell", "local_shell", "apply_patch"),
)


def _gemini(message: ChatMessage, part: Fields, kind: str) -> bool:
    if call := first(part, "functionCall", "function_call"):
        message.calls.append(asked_call(call))
    elif result := obj(first(part, "functionResponse", "function_response")):
        message.results.append(tool_result(result, result.get("response")))
    elif code := first(part, "executableCode", "executable_code"):
        message.calls.append(AskedCall("code_execution", code))
    elif ran := obj(first(part, "codeExecutionResult", "code_execution_result")):
        failed = ran.get("outcome") not in (None, "OUTCOME_OK")
        message.results.append(tool_result({"name": "code_execution"}, ran.get("output"), failed))
    else:
        return False
    message.text += string(part.get("text"))
    return True


def _bedrock(message: ChatMessage, part: Fields, kind: str) -> bool:
    if call := part.get("toolUse"):
        message.calls.append(asked_call(call))
    elif result := obj(part.get("toolResult")):
        message.results.append(tool_result(result, result_value(result.get("content"))))
    else:
        return False
    return True


def _pydantic_ai_failed(outcome: Json) -> bool:
    if outcome in ("failed", "denied", "retried", "skipped"):
        return True
    if outcome in (None, "success", "interrupted"):  # an interrupted call may have run
        return False
    raise RecordError(
        f"the tool outcome {str(outcome)[:40]!r} is not understood, so whether the call ran is "
        "unknown: upgrade Shadowlane"
    )


def _pydantic_ai(message: ChatMessage, part: Fields, kind: str) -> bool:
    if "part_kind" not in part:
        return False
    if kind in ("tool-call", "builtin-tool-call"):
        message.calls.append(asked_call(part))
    elif kind in ("tool-return", "builtin-tool-return"):
        failed = _pydantic_ai_failed(part.get("outcome"))
        message.results.append(tool_result(part, part.get("content"), failed))
    elif kind == "retry-prompt" and part.get("tool_name"):
        message.results.append(tool_result(part, part.get("content"), failed=True))
    elif kind in ("user-prompt", "system-prompt", "retry-prompt"):
        content = part.get("content")
        for each in content if isinstance(content, list) else [content]:
            message.text += string(each)
            message.has_media |= kind == "user-prompt" and not isinstance(each, str)
    else:
        return False
    return True


def _vercel(message: ChatMessage, part: Fields, kind: str) -> bool:
    is_bare = not kind and part.keys() - {"input", "args"} == {"toolCallId", "toolName"}
    if kind == "tool-call" or is_bare:  # its telemetry leaves out the type
        message.calls.append(asked_call(part))
    elif kind in ("tool-result", "tool-error"):
        output = first(part, "output", "result", "error")
        form = string(obj(output).get("type"))
        failed = kind == "tool-error" or form.startswith("error-") or form == "execution-denied"
        value = result_value(obj(output)["value"]) if form and "value" in obj(output) else output
        message.results.append(tool_result(part, value, failed))
    elif kind == "tool-invocation":
        add_invocation(message, obj(part.get("toolInvocation")))
    elif (kind.startswith("tool-") or kind == "dynamic-tool") and "state" in part:
        add_invocation(message, {"toolName": composed(kind.removeprefix("tool-"))} | part)
    else:
        return False
    return True


def add_invocation(message: ChatMessage, invocation: Fields) -> None:
    """Vercel's UI messages keep a call and its result in one object."""
    message.calls.append(asked_call({"input": invocation.get("rawInput")} | invocation))
    state = string(invocation.get("state"))
    denied = obj(invocation.get("approval")).get("approved") is False
    if state == "result" or state.startswith("output-") or denied:
        value = first(invocation, "result", "output", "errorText")
        failed = denied or state in ("output-error", "output-denied")
        message.results.append(tool_result(invocation, value, failed))


_READERS = (_gemini, _bedrock, _text, _anthropic, _gen_ai, _responses, _pydantic_ai, _vercel)
