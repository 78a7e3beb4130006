"""The call that a tool's span records, out of the wrappings of each library."""

import re

from shadow_core.record import Json
from shadow_core.run import AskedCall
from shadow_core.wire.shapes import obj
from shadowlane.transcripts._decoding import decoded, tool_value
from shadowlane.transcripts._forms import Fields, as_id, composed, first
from shadowlane.transcripts._traces import TraceSpan


def set_call(
    span: TraceSpan, name: str, call_id: Json, arguments: Json, attributes: Fields
) -> None:
    """The span's result and error are set before this."""
    status = first(attributes, "gen_ai.tool.status", "tool.status")
    if message := _langchain_tool_message(span.result):
        call_id, status = message["tool_call_id"], message.get("status")
        span.result = message.get("content")
    if name.startswith("handoff to "):
        set_handoff(span, name.removeprefix("handoff to "), call_id)
        return
    arguments = _own_arguments(tool_value(arguments))
    span.kind, span.call = "tool", AskedCall(composed(name), arguments, as_id(call_id))
    span.has_arguments = arguments not in (None, "__REDACTED__")
    span.error = span.error or ("failed" if status == "error" else None)


def set_handoff(span: TraceSpan, agent: str, call_id: Json = None) -> None:
    """The Agents SDK's span for the model's call. Its error means that a second was ignored."""
    name = f"transfer_to_{re.sub(r'[^a-z0-9]', '_', agent.lower())}"
    span.kind, span.call = "tool", AskedCall(name, {}, as_id(call_id))
    span.has_arguments, span.result, span.error = True, None, None


def _langchain_tool_message(result: Json) -> Fields:
    output = obj(decoded(result))
    message = obj(output.get("data")) or output
    return message if output.get("type") == "tool" and "tool_call_id" in message else {}


def _own_arguments(recorded: Json) -> Json:
    fields = obj(recorded)
    if fields.keys() - {"sanitize_inputs_outputs"} == {"args", "kwargs"} and not fields["args"]:
        return fields["kwargs"]  # a decorator's record of a Python call
    if "input_str" in fields:  # Traceloop's record of a LangChain tool's call
        return fields.get("inputs") or tool_value(fields["input_str"])
    return recorded
