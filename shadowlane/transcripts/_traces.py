"""From the spans of one trace to a transcript, whichever tool recorded them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from shadow_core import RecordError
from shadow_core.arguments import ArgumentRules, same_arguments
from shadow_core.record import Json
from shadow_core.run import AskedCall
from shadow_core.wire.shapes import obj
from shadowlane.transcripts._forms import ChatMessage, Fields, ToolResult, Transcript

_SAME_TIME = 0.9  # of the longer span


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
    kind: Literal["model", "tool", "agent", "log", "other"] = "other"
    scope: str = ""  # the instrumentor, where the export names it
    conversation: str | None = None
    error: str | None = None
    reply: ChatMessage | None = None  # of a model; None where content was not recorded
    # Of an agent: all that it did, as one reply. Read only if no model has a span of its own.
    whole: Callable[[], ChatMessage | None] = lambda: None
    call: AskedCall | None = None  # of a tool
    has_arguments: bool = False
    result: Json = None
    logged: Fields = field(default_factory=dict)  # of a log: the event, if it holds content
    with_logs: "Callable[[list[Fields]], TraceSpan] | None" = None


def trace_transcript(spans: list[TraceSpan]) -> Transcript | None:
    """None for a trace in which no agent ran, such as a health check's."""
    spans = _with_their_logs(spans)
    # An export that was made twice holds a span twice.
    by_id = {span.id or str(number): span for number, span in enumerate(spans)}
    spans = sorted(by_id.values(), key=lambda span: (span.start, span.kind != "model"))
    turns = {id(span) for span in _turns(spans, by_id)}
    steps = _once([span for span in spans if id(span) in turns or _is_own_call(span, by_id)])
    whole = None if turns else next(filter(None, (span.whole() for span in spans)), None)
    if not steps and not whole:
        return None
    messages: list[ChatMessage] = []
    waiting: list[AskedCall] = []  # for a span or a result
    unanswered: list[AskedCall] = []  # their spans hold no result, which a later prompt may
    if whole:
        asked = [each for each in whole.prompt or () if each.role == "user"]
        messages += [*asked, ChatMessage("code", calls=whole.calls)]
        waiting += whole.calls
    for span in steps:
        if span.kind == "model":
            answered = [*_answers(span, unanswered), *_answers(span, waiting)]
            turn = _model_step(span, waiting, is_first=not messages)
            messages += [ChatMessage("tool", results=answered), *turn]
        else:
            messages += _tool_step(span, waiting, unanswered)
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


def _with_their_logs(records: list[TraceSpan]) -> list[TraceSpan]:
    spans = [each for each in records if each.kind != "log"]
    logs: dict[str | None, list[Fields]] = {}
    once = {(each.id, each.start, str(each.logged)): each for each in records if each.logged}
    for log in sorted(once.values(), key=lambda each: each.start):
        logs.setdefault(log.id, []).append(log.logged)
    if lost := sorted(map(str, logs.keys() - {span.id for span in spans})):
        raise RecordError(
            f"trace {records[0].trace[:40]}: a log holds the content of the span {lost[0][:40]}, "
            "which is missing: put the spans (on AWS, aws/spans) in one folder with the logs"
        )
    return [
        span.with_logs(logs[span.id]) if span.with_logs and span.id in logs else span
        for span in spans
    ]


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


def _is_own_call(span: TraceSpan, by_id: dict[str, TraceSpan]) -> bool:
    """Two libraries may each trace one call, the one span inside the other."""
    if span.kind != "tool" or span.call is None:
        return False
    return not any(each.call and each.call.tool == span.call.tool for each in _callers(span, by_id))


def _once(steps: list[TraceSpan]) -> list[TraceSpan]:
    """Two instrumentors may also trace one call side by side. The fuller span counts.

    One instrumentor's spans are always separate calls, however alike and simultaneous.
    """
    calls: list[list[TraceSpan]] = []  # the spans of each
    running: list[list[TraceSpan]] = []
    for span in steps:
        running = [call for call in running if max(each.end for each in call) >= span.start]
        if same := next((c for c in running if all(_are_twins(each, span) for each in c)), None):
            same.append(span)
        else:
            calls.append([span])
            running.append(calls[-1])

    def fullness(span: TraceSpan) -> tuple[object, ...]:
        has_usage = bool(span.reply and span.reply.usage)
        has_content = span.result is not None or span.reply is not None
        return span.error is not None, has_content, has_usage, span.start

    kept = {id(max(call, key=fullness)) for call in calls}
    return [span for span in steps if id(span) in kept]


def _are_twins(one: TraceSpan, other: TraceSpan) -> bool:
    shorter, longer = sorted((one, other), key=lambda span: span.end - span.start)
    is_within = 0 < longer.start <= (shorter.start + shorter.end) / 2 <= longer.end
    if one.kind != other.kind or not is_within:
        return False
    if (one.scope, one.name, one.setting) == (other.scope, other.name, other.setting):
        return False
    if one.call and other.call:
        is_bare = not (one.has_arguments and other.has_arguments)
        return _is_one_call(one.call, other.call, is_bare)
    if not (one.reply and other.reply):
        if one.error or other.error:
            return bool(one.error and other.error)
        # Some record no content unless told to, and then only the times tell.
        both = min(one.end, other.end) - max(one.start, other.start)
        return both > _SAME_TIME * (longer.end - longer.start)
    ours, theirs = one.reply, other.reply
    short, long = sorted((each.model or "" for each in (ours, theirs)), key=len)
    asked = {_last_question(ours), _last_question(theirs)} - {""}
    return (
        len(ours.calls) == len(theirs.calls)
        and all(map(_is_one_call, ours.calls, theirs.calls))
        and (bool(ours.calls) or ours.text.split() == theirs.text.split())
        and short in long  # one names the model as it was asked for, and one as it answered
        and len(asked) < 2
    )


def _is_one_call(one: AskedCall, other: AskedCall, is_bare: bool = False) -> bool:
    if one.id and other.id:
        return (one.id, one.tool) == (other.id, other.tool)
    return one.tool == other.tool and (is_bare or _same_arguments(one, other))


def _same_arguments(one: AskedCall, other: AskedCall) -> bool:
    return same_arguments(one.arguments, other.arguments, ArgumentRules())


def _last_question(reply: ChatMessage) -> str:
    asked = (each.text for each in reversed(reply.prompt or ()) if each.role == "user")
    return "".join(next(filter(None, asked), "").split())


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
    waiting += reply.calls
    return [*before, reply]


def _answers(span: TraceSpan, calls: list[AskedCall]) -> Iterator[ToolResult]:
    """The results that a model was shown. Their calls are taken off the list."""
    prompt = (span.reply and span.reply.prompt) or []
    by_id = {each.call_id: each for m in prompt for each in m.results if each.call_id}
    # Without ids, the results since the last turn are in the order of its calls.
    last = max((at for at, message in enumerate(prompt) if message.calls), default=0)
    latest = [each for message in prompt[last:] for each in message.results]
    asked = {call.tool for message in prompt[last:] for call in message.calls}
    for call in list(calls):
        names = (call.tool, None) if call.tool in asked else (call.tool,)
        alike = (each for each in latest if each.tool in names and not (each.call_id and call.id))
        if result := by_id.get(call.id or "") or next(alike, None):
            latest = [each for each in latest if each is not result]
            calls[:] = [each for each in calls if each is not call]
            call.id = call.id or f"{span.id}/{len(latest)}"
            yield replace(result, call_id=call.id)


def _tool_step(
    span: TraceSpan, waiting: list[AskedCall], unanswered: list[AskedCall]
) -> list[ChatMessage]:
    assert span.call is not None
    ran = span.call
    same = [call for call in waiting if call.tool == ran.tool]
    by_id = [call for call in waiting if ran.id and call.id == ran.id]
    equal = [call for call in (same if ran.tool else waiting) if _same_arguments(call, ran)]
    asked = next(iter(by_id or equal or same), None)
    if asked is None:
        if not ran.tool:
            raise _no_content(span, "the tool's name")
        if not span.has_arguments:
            raise _no_content(span, "the tool's arguments")
        result = ToolResult(ran.id, ran.tool, span.result, span.error is not None)
        return [ChatMessage("code", calls=[ran], results=[result])]
    waiting[:] = [call for call in waiting if call is not asked]
    is_wrapped = [*obj(ran.arguments).values()] == [asked.arguments]
    if obj(ran.arguments) and not is_wrapped and isinstance(asked.arguments, dict | None):
        asked.arguments = obj(asked.arguments) | obj(ran.arguments)  # what ran is what counts
    if span.result is None and span.error is None:
        unanswered.append(asked)
        return []
    asked.id = asked.id or span.id
    result = ToolResult(asked.id, asked.tool, span.result, span.error is not None)
    return [ChatMessage("tool", results=[result])]


def _no_content(span: TraceSpan, what: str) -> RecordError:
    return RecordError(
        f"trace {span.trace[:40]}: the span {span.name[:80]!r} was recorded without {what}, so "
        f"nothing can be compared: {span.setting}"
    )
