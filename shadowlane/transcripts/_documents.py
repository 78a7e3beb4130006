"""Records that hold whole runs: a transcript or request, and ADK's and tau2-bench's files."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from shadow_core import RecordError
from shadow_core.record import Json
from shadow_core.wire.shapes import obj, objects, string
from shadowlane.transcripts._calls import (
    asked_call,
    holds_call,
    not_understood,
    refuse_unread,
    tool_result,
)
from shadowlane.transcripts._decoding import decoded
from shadowlane.transcripts._forms import ChatMessage, Fields, Transcript, as_id, first
from shadowlane.transcripts._messages import is_message, read_messages
from shadowlane.transcripts._requests import (
    is_request,
    is_response,
    prompt_of,
    reply_of,
    tools_of,
)
from shadowlane.transcripts._runs import number

_CALLS_BESIDE = re.compile(
    r"(tool|function)_?(calls?|uses?|invocations?)|intermediate_?steps", re.IGNORECASE
)
_NOT_THE_RUN = re.compile(
    r"^(messages|contents|choices|candidates|tools|functions|tool_?config|config|metadata)$"
    r"|expect|reference|truth|gold|ideal",
    re.IGNORECASE,
)
_ANSWER_KEYS = ("response", None, "output", "outputs", "completion", "result")  # None: the record


def transcripts_in(record: Fields) -> list[Transcript] | None:
    """None if the record is in none of these forms."""
    if "simulations" in record:
        return _with_tools(_tau2(record), record)
    if cases := first(record, "eval_cases", "evalCases"):
        return _with_tools(map(_adk_case, objects(cases)), record)
    if is_request(record) or is_request(obj(record.get("request"))):
        return [plain_transcript(record)]
    if any("author" in event for event in objects(record.get("events"))):
        return _with_tools([_adk_session(record)], record)
    return None


def _with_tools(transcripts: Iterable[Transcript], record: Fields) -> list[Transcript]:
    """These forms seldom define their tools, so a user adds the list that a replay needs."""
    return [replace(each, tools=tools_of(record) or each.tools) for each in transcripts]


def plain_transcript(record: Fields) -> Transcript:
    request = record if is_request(record) else obj(record.get("request"))
    messages = prompt_of(request)
    beside = {key: value for key, value in record.items() if not _NOT_THE_RUN.search(key)}
    for key in _ANSWER_KEYS:
        if said := _answer(record if key is None else record.get(key), is_whole=key is None):
            messages = _joined(messages, said)
            beside.pop(key or "output", None)
            break
    known = {call.tool for message in messages for call in message.calls}
    for key, value in beside.items():
        is_named = value and isinstance(value, list | dict) and _CALLS_BESIDE.fullmatch(key)
        is_read = value is request or (value is record.get("input") and request is record)
        if (is_named and not known) or (not is_read and holds_call(decoded(value), known)):
            raise not_understood(f"the key {key[:40]!r}, beside the messages,")
    return Transcript(
        as_id(record.get("id")),
        messages,
        record,
        as_id(record.get("conversation")),
        tools_of(request),
        string(first(request, "model", "modelId")) or None,
        string(record.get("version")),
        obj(record.get("usage")),
        number(record, "seconds"),
        string(record["error"]) if record.get("error") else None,
    )


def _answer(value: Json, is_whole: bool) -> list[ChatMessage]:
    """What followed the request: a response's body, a message, or an agent's list of them."""
    value = decoded(value)
    fields = obj(decoded(obj(value).get("body"))) or obj(value)  # as a batch's results have it
    if is_response(fields):
        # Google's SDK runs tools itself, and then keeps the earlier turns here.
        earlier = first(
            fields, "automatic_function_calling_history", "automaticFunctionCallingHistory"
        )
        items = objects(fields.get("output"))
        if any(each.get("role") in ("user", "tool") for each in items):
            return read_messages(items)
        return [*read_messages(earlier or []), reply_of(fields)]
    if is_whole:
        return []
    listed = fields.get("messages", [fields]) if fields else value
    return read_messages(listed) if any(map(is_message, objects(listed))) else []


def _joined(asked: list[ChatMessage], said: list[ChatMessage]) -> list[ChatMessage]:
    """An answer may repeat the end of the request, or all of it."""

    def gist(messages: list[ChatMessage]) -> list[object]:
        return [(m.role, m.text, m.calls, m.results) for m in messages]

    ours, theirs = gist(asked), gist(said)
    shared = next(n for n in range(len(theirs), -1, -1) if not n or ours[-n:] == theirs[:n])
    return asked[: len(asked) - shared] + said


def _tau2(results: Fields) -> Iterator[Transcript]:
    info = obj(results.get("info"))
    environment = obj(info.get("environment_info"))
    policy = ChatMessage("system", string(environment.get("policy")))
    for simulation in objects(results["simulations"]):
        task, trial = as_id(simulation.get("task_id")), as_id(simulation.get("trial"))
        try:
            messages = read_messages(simulation.get("messages"))
        except RecordError as error:
            raise RecordError(f"task {task}: {error}") from None
        ended = simulation.get("termination_reason")
        yield Transcript(
            task if trial in (None, "0") else f"{task}/{trial}",
            [policy, *messages],
            simulation,
            task,  # the trials of one task are not independent
            list(obj(environment.get("tool_defs")).values()),
            string(obj(info.get("agent_info")).get("llm")) or None,
            error=ended if ended in ("agent_error", "too_many_errors") else None,
        )


def _adk_session(session: Fields) -> Transcript:
    transcript = Transcript(as_id(session.get("id")), [], session)
    logs = {as_id(log.get("event_id")): log for log in objects(session.get("event_logs"))}
    for event in objects(session["events"]):
        log = logs.get(as_id(event.get("id")), {})
        request, response = obj(log.get("model_request")), obj(log.get("model_response"))
        for message in _adk_event(event):
            about = response | event
            message.usage = obj(first(about, "usage_metadata", "usageMetadata"))
            message.model = string(first(about, "model_version", "modelVersion")) or None
            if request:
                message.prompt, message.tools = prompt_of(request), tools_of(request)
            transcript.messages.append(message)
    return transcript


def _adk_event(event: Fields) -> list[ChatMessage]:
    """A partial event is a piece of a stream, which a whole one follows."""
    content = obj(event.get("content"))
    if not content or event.get("partial") or obj(event.get("options")).get("partial"):
        return []
    role = content.get("role") or ("user" if event.get("author") == "user" else "model")
    messages = read_messages([content | {"role": role}])
    for message in messages:
        if message.results and not message.calls and not message.text:
            message.role = "tool"
    return messages


def _adk_case(case: Fields) -> Transcript:
    transcript = Transcript(as_id(first(case, "eval_id", "evalId")), [], case)
    if not case.get("conversation"):
        raise RecordError(f"the case {transcript.id} has no recorded `conversation`")
    messages = transcript.messages
    for invocation in objects(case["conversation"]):
        said = first(invocation, "user_content", "userContent")
        messages += _adk_event({"author": "user", "content": said})
        steps = obj(first(invocation, "intermediate_data", "intermediateData"))
        uses = objects(first(steps, "tool_uses", "toolUses"))
        results = objects(first(steps, "tool_responses", "toolResponses"))
        events = objects(first(steps, "invocation_events", "invocationEvents"))
        if not uses and not events:
            refuse_unread(steps, (), [])
        answered = [tool_result(result, result.get("response")) for result in results]
        for call in map(asked_call, uses):  # each is a turn, so its result follows it
            messages.append(ChatMessage("assistant", calls=[call]))
            for at, result in enumerate(answered):
                if result.tool == call.tool and (not call.id or result.call_id in (None, call.id)):
                    messages.append(ChatMessage("tool", results=[answered.pop(at)]))
                    break
        messages.append(ChatMessage("tool", results=answered))
        for event in events:
            messages += _adk_event(event)
        messages += _adk_event({"content": first(invocation, "final_response", "finalResponse")})
    return transcript
