"""What a span's attributes mean, under OpenTelemetry's `gen_ai` names and OpenInference's."""

import re

from shadow_core.record import Json
from shadow_core.wire.shapes import obj, objects, string
from shadowlane.transcripts._adot import with_content
from shadowlane.transcripts._decoding import decoded
from shadowlane.transcripts._forms import ChatMessage, Fields, as_id, first
from shadowlane.transcripts._messages import read_messages
from shadowlane.transcripts._requests import prompt_of, reply_of, tools_of
from shadowlane.transcripts._tool_spans import set_call, set_handoff
from shadowlane.transcripts._traces import TraceSpan

_GEN_AI_SETTING = (
    "record it again with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true (SPAN_ONLY, "
    "with OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental), or with your library's own "
    "setting: TRACELOOP_TRACE_CONTENT, ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS or include_content. "
    "If content goes to logs, as on AWS, put them in one folder with the spans"
)
_OPENINFERENCE_SETTING = (
    "record it again without OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the other "
    "OPENINFERENCE_HIDE_ settings"
)
_HIDDEN: tuple[Json, ...] = (None, "", {}, "__REDACTED__")
# smolagents puts earlier calls and their results into a prompt as text.
_ROLES_OF_PLAIN_TEXT = {"tool-call": "assistant", "tool-response": "user"}
TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
_OPERATION = re.compile(r"^(?:(?:.*:)?ai\.toolCall|execute_tool|running tool:?)(?: |$)")
_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")
# Beside the standard's names are those that ADK, Pydantic AI and Vercel's SDK write.
_REQUESTS = ("gen_ai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages")
_RESPONSES = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "tool_arguments"),
    *("ai.toolCall.args", "ai.toolCall.input", "input.value", "traceloop.entity.input"),
)
_RESULTS = (
    *("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "tool_response"),
    *("ai.toolCall.result", "ai.toolCall.output", "output.value", "traceloop.entity.output"),
)


def read_attributes(span: TraceSpan, attributes: Fields, events: list[Fields]) -> None:
    attributes = flattened(attributes)
    for event in events:
        if event["event.name"] == "gen_ai.client.inference.operation.details":
            attributes = event | attributes
    attributes = with_content(attributes, events)
    span.conversation = as_id(first(attributes, "gen_ai.conversation.id", "session.id"))
    kind = string(attributes.get("openinference.span.kind")).upper()
    operation = first(attributes, "gen_ai.operation.name", "llm.request.type")
    tool = first(attributes, *TOOL_NAMES)
    if attributes.get("traceloop.span.kind") == "tool":
        tool, operation = tool or attributes.get("traceloop.entity.name"), "execute_tool"
    span.setting = _OPENINFERENCE_SETTING if kind else _GEN_AI_SETTING
    if kind == "TOOL" or operation == "execute_tool" or (tool and not kind and not operation):
        read_tool(span, string(tool), _in_tools_events(events) | attributes)
    elif operation == "agent_handoff":
        set_handoff(span, string(attributes.get("gen_ai.handoff.to_agent")))
    elif kind == "AGENT" or operation in ("invoke_agent", "create_agent"):
        span.kind = "agent"
        span.whole = lambda: _agents_own(attributes) if kind else _gen_ai(attributes, events)
    elif kind == "LLM":
        span.kind, span.reply = "model", _openinference(attributes)
    elif operation in _MODEL_OPERATIONS or (not operation and _is_model_call(attributes)):
        events = events + objects(decoded(attributes.get("events")))
        span.kind, span.reply = "model", _gen_ai(attributes, events)


def read_tool(
    span: TraceSpan, tool: str, attributes: Fields, arguments: Json = None, result: Json = None
) -> None:
    """A span is named for what its library did, so its name is the tool's only as a last resort."""
    name = tool or _OPERATION.sub("", span.name)
    if name.startswith("(merged"):  # ADK's summary of calls that have their own spans
        return
    call_id = first(attributes, "gen_ai.tool.call.id", "tool_call.id", "ai.toolCall.id")
    span.result = first(attributes, *_RESULTS) if result is None else result
    given = first(attributes, *_ARGUMENTS) if arguments is None else arguments
    set_call(span, name, call_id, given, attributes)


def _in_tools_events(events: list[Fields]) -> Fields:
    """Strands records a tool's arguments and result as messages."""
    by_name = {string(event.get("event.name")): event for event in events}
    return {
        "input.value": by_name.get("gen_ai.tool.message", {}).get("content"),
        "output.value": by_name.get("gen_ai.choice", {}).get("message"),
    }


def flattened(attributes: Fields, prefix: str = "") -> Fields:
    """Some exports nest `llm.model_name` as objects. Lists, and JSON as text, stay whole."""
    flat: Fields = {}
    for key, value in attributes.items():
        if isinstance(value, dict) and prefix + key not in (*_ARGUMENTS, *_RESULTS, *_RESPONSES):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _is_model_call(attributes: Fields) -> bool:
    return "gen_ai.request.model" in attributes or any(
        key.startswith(("gen_ai.completion", "gen_ai.output.messages")) for key in attributes
    )


def _gen_ai(attributes: Fields, events: list[Fields]) -> ChatMessage | None:
    said = decoded(first(attributes, *_RESPONSES))
    # Without several choices, the messages are the pieces of one turn, each perhaps with a call.
    if objects(said) and attributes.get("gen_ai.request.choice.count") not in (None, 1, "1"):
        said = said[:1]
    choice = next((e for e in events if e.get("event.name") == "gen_ai.choice"), None)
    if said in _HIDDEN and (listed := _listed(attributes, "gen_ai.completion")):
        said = [{"role": "assistant"} | each for each in listed]
    elif said in _HIDDEN and choice:
        said = choice.get("message")
    elif said in _HIDDEN:  # Vercel's SDK leaves out the text of a turn that only calls
        text = first(attributes, "ai.response.text", "ai.response.object")
        if (calls := decoded(attributes.get("ai.response.toolCalls"))) or text:
            said = {"role": "assistant", "content": text or "", "tool_calls": calls}
    if (said := said or attributes.get("gen_ai.completion")) in _HIDDEN or _is_bare(said):
        return None
    request = first(attributes, *_REQUESTS) or _listed(attributes, "gen_ai.prompt")
    reply = reply_of(said)
    reply.prompt = prompt_of(request or _in_events(events) or attributes.get("gen_ai.prompt"))
    if system := decoded(attributes.get("gen_ai.system_instructions")):
        reply.prompt[:0] = read_messages([{"role": "system", "content": system}])
    reply.tools = tools_offered(attributes) or tools_of(request)
    reply.model = string(first(attributes, "gen_ai.response.model", "gen_ai.request.model")) or None
    reply.usage = (
        _usage(
            first(attributes, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
            first(attributes, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        )
        or reply.usage
    )
    return reply


def tools_offered(attributes: Fields) -> list[Json]:
    listed = tools_of({"tools": first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools")})
    if listed := listed or [*_listed(attributes, "llm.request.functions")]:
        return listed
    name = "model_request_parameters"  # Pydantic AI's
    given = flattened({name: decoded(attributes.get(name))}) | attributes
    return [
        *objects(given.get(f"{name}.function_tools")),
        *objects(given.get(f"{name}.output_tools")),
    ]


def _is_bare(said: Json) -> bool:
    """With content off, some libraries still list each message, and each call's name."""
    messages = objects(said) or objects([decoded(said)])
    parts = [part for each in messages for part in objects(each.get("parts"))]
    calls = [obj(c.get("function")) or c for m in messages for c in objects(m.get("tool_calls"))]
    has_content = any(
        each.get(key) is not None
        for each in (*messages, *parts, *calls)
        for key in each.keys()
        - {"role", "parts", "tool_calls", "type", "id", "name", "finish_reason"}
    )
    return bool(messages) and not has_content


def _in_events(events: list[Fields]) -> list[Json]:
    messages: list[Json] = []
    for event in events:
        name = string(event.get("event.name"))
        if name.startswith("gen_ai.") and name.endswith(".message"):
            role = name.removeprefix("gen_ai.").removesuffix(".message")
            parts = decoded(event.get("content"))
            content = parts if objects(parts) else event.get("content")
            call_id = {"tool_call_id": event.get("id")} if role == "tool" else {}
            messages.append(event | {"role": role, "content": content} | call_id)
    return messages


def _openinference(attributes: Fields) -> ChatMessage | None:
    said = [_inner(each) for each in _listed(attributes, "llm.output_messages")]
    whole = attributes.get("output.value")
    if "__REDACTED__" in str(said) or not (said or whole not in _HIDDEN):
        return None
    reply = reply_of([{"role": "assistant"} | obj(each) for each in said] or whole)
    asked = [_inner(each) for each in _listed(attributes, "llm.input_messages")]
    for message in objects(asked):
        if role := _ROLES_OF_PLAIN_TEXT.get(string(message.get("role"))):
            message["role"] = role
    reply.prompt = prompt_of(asked or attributes.get("input.value"))
    schemas = (obj(_inner(each)).get("json_schema") for each in _listed(attributes, "llm.tools"))
    reply.tools = [*map(decoded, schemas)] or tools_of(attributes.get("llm.invocation_parameters"))
    reply.model = string(attributes.get("llm.model_name")) or reply.model
    counts = attributes.get("llm.token_count.prompt"), attributes.get("llm.token_count.completion")
    reply.usage = _usage(*counts) or reply.usage
    return reply


def _agents_own(attributes: Fields) -> ChatMessage | None:
    """An agent's input and output may be any value, so they count as text."""
    if (output := attributes.get("output.value")) in _HIDDEN:
        return None
    said = [obj(_inner(each)) for each in _listed(attributes, "llm.output_messages")]
    calls = reply_of([{"role": "assistant"} | each for each in said]).calls
    asked = ChatMessage("user", string(attributes.get("input.value")))
    return ChatMessage("assistant", string(output), calls, prompt=[asked])


def _inner(value: Json) -> Json:
    """OpenInference wraps each item in its kind: `message`, `tool_call`, `message_content`..."""
    if isinstance(value, list):
        return [_inner(each) for each in value]
    if not isinstance(value, dict):
        return value
    fields = _nested(value)
    if len(fields) == 1:
        fields = obj(first(fields, "message", "tool_call", "message_content", "tool")) or fields
    if name := fields.pop("function_call_name", None):
        arguments = fields.pop("function_call_arguments_json", None)
        fields["function_call"] = {"name": name, "arguments": arguments}
    return {
        key: _inner(each) if key in ("tool_calls", "contents") else each
        for key, each in fields.items()
    }


def _usage(prompt: Json, completion: Json) -> Fields:
    return {} if prompt is None else {"prompt_tokens": prompt, "completion_tokens": completion}


def _listed(attributes: Fields, name: str) -> list[Fields]:
    """The list that is spread over `NAME.0.role`, `NAME.1.role`..."""
    spread = {
        key.removeprefix(f"{name}."): value
        for key, value in attributes.items()
        if key.startswith(f"{name}.")
    }
    return objects(_as_lists(_nested(spread))) or objects(attributes.get(name))


def _nested(flat: Fields) -> Fields:
    root: Fields = {}
    for key, value in flat.items():
        *path, last = key.split(".")
        holder = root
        for part in path:
            if not isinstance(holder.get(part), dict):
                holder[part] = {}
            holder = holder[part]
        holder[last] = value
    return root


def _as_lists(value: Json) -> Json:
    if not isinstance(value, dict):
        return value
    if value and all(key.isdecimal() and len(key) < 10 for key in value):
        return [_as_lists(value[key]) for key in sorted(value, key=int)]
    return {key: _as_lists(each) for key, each in value.items()}
