"""From the spans of one trace to a transcript, whichever tool recorded them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from shadow_core import RecordError
from shadow_core.record import Json
from shadow_core.run import AskedCall
from shadow_core.wire.shapes import obj
from shadowlane.transcripts._forms import ChatMessage, Fields, ToolResult, Transcript


@dataclass(slots=True)
class TraceSpan:
    trace: str
    id: str | None
    parent: str | None
    name: str
    start: float  # seconds
    end: float
    fields: Fields  # what `--pair-by` may name
    setting: str  # what turns on the recording of its content
    kind: Literal["model", "tool", "agent", "other"] = "other"
    conversation: str | None = None
    error: str | None = None
    reply: ChatMessage | None = None  # of a model; None where content was not recorded
    # Of an agent: all that it did, as one reply. Read only if no model has a span of its own.
    whole: Callable[[], ChatMessage | None] = lambda: None
    call: AskedCall | None = None  # of a tool
    has_arguments: bool = False
    result: Json = None


def trace_transcript(spans: list[TraceSpan]) -> Transcript | None:
    """None for a trace in which no agent ran, such as a health check's."""
    # An export that was made twice holds a span twice.
    by_id = {span.id or str(number): span for number, span in enumerate(spans)}
    spans = sorted(by_id.values(), key=lambda span: (span.start, span.kind != "model"))
    turns = {id(span) for span in _turns(spans, by_id)}
    steps = [span for span in spans if span.kind == "tool" or id(span) in turns]
    whole = None if turns else next(filter(None, (span.whole() for span in spans)), None)
    if not steps and not whole:
        return None
    messages: list[ChatMessage] = []
    waiting: list[AskedCall] = []
    if whole:
        asked = [each for each in whole.prompt or () if each.role == "user"]
        messages += [*asked, ChatMessage("code", calls=whole.calls)]
        waiting += whole.calls
    for span in steps:
        if span.kind == "model":
            messages += _model_step(span, waiting, is_first=not messages)
        elif not any(outer.call and _same(outer.call, span) for outer in _callers(span, by_id)):
            messages += _tool_step(span, waiting)
    if whole:  # no model was asked exactly this, so it has no prompt
        messages.append(ChatMessage("assistant", whole.text, results=whole.results, prompt=[]))
    fields: Fields = {}
    for span in reversed(spans):
        fields |= span.fields
    roots = [span for span in spans if span.parent not in by_id]
    return Transcript(
        spans[0].trace,
        messages,
        fields,
        next((span.conversation for span in spans if span.conversation), None),
        seconds=max(0.0, max(span.end for span in spans) - spans[0].start) or None,
        error=next((span.error for span in roots if span.error and span.kind != "tool"), None),
    )


def _ancestors(span: TraceSpan, by_id: dict[str, TraceSpan]) -> Iterator[TraceSpan]:
    for _ in by_id:  # a damaged file may hold a cycle
        if span.parent not in by_id:
            return
        span = by_id[span.parent]
        yield span


def _callers(span: TraceSpan, by_id: dict[str, TraceSpan]) -> Iterator[TraceSpan]:
    """The spans around this one, as far as the agent that it belongs to."""
    for outer in _ancestors(span, by_id):
        if outer.kind == "agent":
            return
        yield outer
        if outer.kind == "tool":
            return


def _same(call: AskedCall, span: TraceSpan) -> bool:
    """Two libraries may each trace one call, the one span inside the other."""
    return span.call is not None and call.tool == span.call.tool


def _turns(spans: list[TraceSpan], by_id: dict[str, TraceSpan]) -> list[TraceSpan]:
    """A framework's span and its SDK's may both cover one model call. The innermost counts."""
    models = [span for span in spans if span.kind == "model"]
    covered: set[int] = set()
    for span in models:
        outers = [outer for outer in _callers(span, by_id) if outer.kind == "model"]
        if span.reply is None and any(outer.reply for outer in outers):
            covered.add(id(span))
        else:
            covered.update(map(id, outers))
    return [span for span in models if id(span) not in covered]


def _model_step(span: TraceSpan, waiting: list[AskedCall], is_first: bool) -> list[ChatMessage]:
    if span.reply is None and span.error is None:
        raise _no_content(span, "what the model answered")
    reply = span.reply or ChatMessage("assistant")
    reply.error = span.error
    prompt = reply.prompt or []
    # What else the first prompt holds belongs to earlier requests of the conversation.
    before = [
        ChatMessage(message.role, message.text)
        for message in prompt
        if message.role == "system" or (is_first and message.role == "user" and message.text)
    ]
    results = [result for message in prompt for result in message.results]
    answered = []
    for call in list(waiting):  # those that no span of their own answered
        for result in reversed(results):
            if (call.id == result.call_id) if call.id else (call.tool == result.tool):
                answered.append(result)
                waiting[:] = [each for each in waiting if each is not call]
                break
    waiting += reply.calls
    return [ChatMessage("tool", results=answered), *before, reply]


def _tool_step(span: TraceSpan, waiting: list[AskedCall]) -> list[ChatMessage]:
    assert span.call is not None
    ran = span.call
    same = [call for call in waiting if call.tool == ran.tool]
    by_id = [call for call in waiting if ran.id and call.id == ran.id]
    equal = [call for call in same if call.arguments == ran.arguments]
    asked = next(iter(by_id or equal or same), None)
    if asked is None:
        if not span.has_arguments:
            raise _no_content(span, "the tool's arguments")
        result = ToolResult(ran.id, ran.tool, span.result, span.error is not None)
        return [ChatMessage("code", calls=[ran], results=[result])]
    waiting[:] = [call for call in waiting if call is not asked]
    if obj(ran.arguments) and isinstance(asked.arguments, dict | None):
        asked.arguments = obj(asked.arguments) | obj(ran.arguments)  # what ran is what counts
    asked.id = asked.id or span.id
    result = ToolResult(asked.id, asked.tool, span.result, span.error is not None)
    return [ChatMessage("tool", results=[result])]


def _no_content(span: TraceSpan, what: str) -> RecordError:
    return RecordError(
        f"trace {span.trace[:40]}: the span {span.name[:80]!r} was recorded without {what}, so "
        f"nothing can be compared: {span.setting}"
    )
