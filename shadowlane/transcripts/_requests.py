"""The bodies of model requests and responses, and records that are shaped like them."""

import re

from shadow_core import RecordError
from shadow_core.arguments import unwrapped
from shadow_core.record import Json
from shadow_core.wire.shapes import obj, objects, string, text_of
from shadowlane.transcripts._calls import holds_call, not_understood
from shadowlane.transcripts._decoding import decoded
from shadowlane.transcripts._forms import ChatMessage, Fields, first
from shadowlane.transcripts._messages import is_message, read_messages
from shadowlane.transcripts._parts import add_part

_MESSAGE_KEYS = ("messages", "contents", "input")
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_USAGE_KEYS = ("usage", "usageMetadata", "usage_metadata")
_SERIALISED = re.compile(
    r"""\s*(?:\[*\s*\{\s*["']|\[?\w+\(\w+=|content=["'\[])"""
)  # JSON, or a repr
_CALLS_IN_TEXT = re.compile(
    r"""(tool_?calls|function_?call)["']?\s*[:=]\s*(\[\s*[^\s\]]|\{|Function)"""
    r"""|["'](tool[_-]call|tool_?use|function_call)["']\s*[,}]""",
    re.IGNORECASE,
)


def is_request(record: Fields) -> bool:
    if "messages" in record or isinstance(record.get("contents"), list):
        return True
    if isinstance(record.get("contents"), str) and "model" in record:
        return True
    listed = record.get("input")
    is_text = isinstance(listed, str) and isinstance(record.get("output"), list)
    return is_text or any(map(is_message, objects(listed)))


def prompt_of(request: Json) -> list[ChatMessage]:
    if isinstance(request := decoded(request), str):
        return [ChatMessage("user", request)]
    if not isinstance(request, dict):
        return read_messages(request or [])
    if is_message(request) and not is_request(request):
        return read_messages([request])
    system = first(obj(request.get("config")) | request, *_SYSTEM_KEYS)
    key = next((key for key in _MESSAGE_KEYS if key in request), None)
    if key is None and isinstance(request.get("prompt"), str):
        key = "prompt"
    listed = request[key] if key else []
    if isinstance(listed, list) and len(listed) == 1 and objects(listed[0]):
        listed = listed[0]  # LangChain's batch of one
    is_text = key != "messages" and isinstance(unwrapped(listed), str)
    messages = prompt_of(listed) if is_text else read_messages(listed)
    return [ChatMessage("system", text), *messages] if (text := text_of(system)) else messages


def tools_of(request: Json) -> list[Json]:
    fields = obj(decoded(request))
    holder = obj(first(fields, "toolConfig", "config")) | fields
    listed = decoded(first(holder, "tools", "functions"))
    return listed if isinstance(listed, list) else []


def is_response(record: Fields) -> bool:
    output = record.get("output")
    listed = any(map(is_message, objects(output))) or is_message(obj(output).get("message"))
    return listed or any(
        "message" in each or is_message(each.get("content"))
        for each in objects(first(record, "choices", "candidates"))
    )


def reply_of(response: Json) -> ChatMessage:
    """The turn in a response: a whole body, a message, a list of messages or parts, or text."""
    response = decoded(response)
    if (
        isinstance(response, str)
        and _SERIALISED.match(response)
        and _CALLS_IN_TEXT.search(response)
    ):
        raise RecordError(
            "a model's output holds tool calls and is not whole JSON: if it was cut short, raise "
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT; if it is a Python object's repr, record it as JSON"
        )
    fields = obj(response)
    reply = ChatMessage("assistant", usage=obj(first(fields, *_USAGE_KEYS)))
    reply.model = string(first(fields, "model", "modelVersion", "model_version")) or None
    reply.tools = tools_of(fields)
    body = _message_in(response)
    for each in body if isinstance(body, list) else [body]:
        if is_message(each) or any(key in obj(each) for key in ("tool_calls", "toolCalls")):
            whole = obj(each) if is_message(each) else {"role": "assistant"} | obj(each)
            for message in read_messages([whole]):
                reply.text += message.text
                reply.calls += message.calls
                reply.results += message.results
                reply.usage, reply.model = (
                    reply.usage or message.usage,
                    reply.model or message.model,
                )
        elif isinstance(body, list) or not isinstance(each, dict):
            add_part(reply, each)
        elif holds_call(each):
            raise not_understood("a model's output")
        else:  # structured output
            reply.text = string(response) or str(each)
    return reply


def _message_in(response: Json) -> Json:
    fields = obj(response)
    if choices := objects(first(fields, "choices", "candidates")):
        return first(choices[0], "message", "content", "text")
    if is_message(fields):
        return fields
    if isinstance(batch := fields.get("generations"), list) and batch and objects(batch[0]):
        generation = objects(batch[0])[0]  # LangChain's result
        return generation.get("message") or generation.get("text")
    if isinstance(fields.get("message"), str) and "finish_reason" in fields:  # Strands
        return {"role": "assistant", "content": fields["message"]}
    for inner in (fields, obj(fields.get("output"))):
        for key in ("message", "content"):
            if is_message(inner.get(key)):
                return inner[key]
    listed = first(fields, "output", "content")
    return listed if isinstance(listed, list) else response
