"""Langfuse's traces and observations, as its UI downloads them or its API lists them."""

from shadow_core import RecordError
from shadow_core.wire.shapes import obj, objects, string
from shadowlane.transcripts._conventions import TOOL_NAMES, flattened, read_tool, tools_offered
from shadowlane.transcripts._decoding import decoded
from shadowlane.transcripts._forms import ChatMessage, Fields, as_id, first
from shadowlane.transcripts._otlp import seconds
from shadowlane.transcripts._requests import prompt_of, reply_of, tools_of
from shadowlane.transcripts._traces import TraceSpan

_SETTING = (
    "download the trace with its observations' input and output, and record it with "
    "capture_input and capture_output on (LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED)"
)


def langfuse_spans(record: Fields) -> list[TraceSpan] | None:
    """None if the record is not Langfuse's."""
    trace = obj(record.get("trace")) or record
    if isinstance(listed := first(trace | record, "observations"), list):
        if listed and not objects(listed):
            raise RecordError(f"this trace lists only its observations' ids: {_SETTING}")
        about = {key: value for key, value in trace.items() if key != "observations"}
        return [_span(each, about) for each in objects(listed)]
    if first(record, "traceId", "trace_id") and first(record, "startTime", "start_time"):
        return [_span(record, {})] if "type" in record else None
    found = [langfuse_spans(each) for each in objects(record.get("data"))]
    return [span for each in found for span in each or ()] if found and None not in found else None


def _span(observation: Fields, trace: Fields) -> TraceSpan:
    metadata = obj(decoded(observation.get("metadata")))
    # Newer exports spread the attributes over keys such as `attributes.ai.toolCall.name`.
    spread = {k[11:]: v for k, v in metadata.items() if k.startswith("attributes.")}
    attributes = flattened(obj(decoded(metadata.get("attributes"))) | spread)
    about = {"metadata": metadata} | trace
    span = TraceSpan(
        as_id(first(observation, "traceId", "trace_id") or trace.get("id")) or "",
        as_id(observation.get("id")),
        as_id(first(observation, "parentObservationId", "parent_observation_id")),
        string(observation.get("name")),
        seconds(first(observation, "startTime", "start_time")),
        seconds(first(observation, "endTime", "end_time")),
        about | {"metadata": metadata | obj(decoded(trace.get("metadata")))},
        _SETTING,
        conversation=as_id(first(observation | trace, "sessionId", "session_id")),
        scope=string(obj(decoded(metadata.get("scope"))).get("name") or metadata.get("scope.name")),
    )
    if observation.get("level") == "ERROR":
        span.error = string(first(observation, "statusMessage", "status_message")) or "failed"
    kind, output = string(observation.get("type")).upper(), decoded(observation.get("output"))
    # Older SDKs gave tools no type of their own.
    is_tool_message = obj(output).get("type") == "tool" and "tool_call_id" in output
    tool = string(first(attributes, *TOOL_NAMES))
    if kind == "GENERATION":
        span.kind = "model"
        try:
            span.reply = _generation(observation, attributes)
        except RecordError as error:
            raise RecordError(f"the observation {span.name[:80]!r} ({span.id}): {error}") from None
    elif kind == "TOOL" or tool or is_tool_message or "ai.toolCall" in span.name:
        read_tool(span, tool, attributes, observation.get("input"), observation.get("output"))
    elif kind == "AGENT":
        span.kind = "agent"
    return span


def _generation(observation: Fields, attributes: Fields) -> ChatMessage | None:
    if decoded(observation.get("output")) in (None, "", {}):
        return None
    reply = reply_of(observation["output"])
    reply.prompt = prompt_of(observation.get("input"))
    if system := string(obj(decoded(observation["output"])).get("instructions")):
        reply.prompt.insert(0, ChatMessage("system", system))
    reply.tools = (
        tools_of(observation.get("input"))
        or [tool for message in reply.prompt for tool in message.tools]
        or reply.tools
        or tools_offered(attributes)
    )
    reply.model = string(observation.get("model")) or reply.model
    usage = obj(decoded(first(observation, "usageDetails", "usage_details", "usage")))
    if "input" in usage:  # cached and reasoning tokens are listed apart, as `input_cached...`
        reply.usage = {
            f"{side}_tokens": sum(
                count for key, count in usage.items() if key.startswith(side) and type(count) is int
            )
            for side in ("input", "output")
        }
    return reply
