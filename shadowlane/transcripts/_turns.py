"""Each model call in a file, as a request that another model can be asked."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shadow_core.config.policy import Policy
from shadow_core.record import Json
from shadow_core.run import Turn
from shadow_core.wire.shapes import obj, objects, string
from shadowlane.transcripts._decoding import decoded
from shadowlane.transcripts._files import FiledRun, read_runs
from shadowlane.transcripts._forms import ChatMessage, Fields, composed, first
from shadowlane.transcripts._runs import result_text, turn_of

_SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema", "params"),
    *("parameters_json_schema", "parametersJsonSchema"),
)


@dataclass
class RecordedTurn:
    id: str
    conversation: str
    place: str
    body: Fields  # in OpenAI's chat form
    turn: Turn  # what the primary answered
    missing: str | None  # why it cannot be put to another model fairly


def recorded_turns(path: Path, policy: Policy) -> list[RecordedTurn]:
    return [turn for filed in read_runs(path, policy).runs.values() for turn in _turns_of(filed)]


def _turns_of(filed: FiledRun) -> Iterator[RecordedTurn]:
    transcript, run = filed.transcript, filed.run
    request = obj(transcript.fields.get("request")) or transcript.fields
    is_continued = bool(request.get("previous_response_id"))
    for index, message in enumerate(transcript.messages):
        prompt = transcript.messages[:index] if message.prompt is None else message.prompt
        is_greeting = message.prompt is None and not any(each.role == "user" for each in prompt)
        if message.role != "assistant" or message.error or is_greeting:
            continue
        turn = turn_of(message)
        turn.model = turn.model or transcript.model
        tools = list(_definitions(message.tools or transcript.tools))
        body: Fields = {"messages": list(_chat(prompt))} | ({"tools": tools} if tools else {})
        body |= {"model": turn.model} if turn.model else {}
        # A turn that only spoke chose not to call, which means nothing unless it could have.
        earlier = [call for each in prompt for call in each.calls]
        called = [*message.calls, *(() if tools else earlier if message.prompt else run.calls)]
        undefined = {call.tool for call in called} - {tool["function"]["name"] for tool in tools}
        missing = None
        if undefined:
            missing = (
                f"the definitions of its tools are missing ({', '.join(sorted(undefined))[:200]}): "
                "add a `tools` list at the top of each record, or record gen_ai.tool.definitions"
            )
        elif not any(each.role == "user" for each in prompt):
            missing = "its request was not recorded: turn on the recording of the model's input"
        elif is_continued or (not earlier and any(each.results for each in prompt)):
            missing = "its request leaves out earlier turns, as one with previous_response_id does"
        elif any(each.has_media for each in prompt):
            missing = "its request holds an image, a sound or a file, and only text is carried over"
        conversation = filed.conversation or run.id
        yield RecordedTurn(f"{run.id}/{index}", conversation, filed.place, body, turn, missing)


def _chat(prompt: list[ChatMessage]) -> Iterator[Fields]:
    """Gemini's calls have no ids, which other APIs require, so they get some."""
    waiting: list[tuple[str, str]] = []
    answered: set[str] = set()
    for index, message in enumerate(prompt):
        if message.role in ("assistant", "code"):
            calls = [
                {
                    "id": call.id or f"call_{index}_{number}",
                    "type": "function",
                    "function": {"name": call.tool, "arguments": result_text(call.arguments or {})},
                }
                for number, call in enumerate(message.calls)
            ]
            waiting += [(str(c["id"]), a.tool) for c, a in zip(calls, message.calls, strict=True)]
            if calls or message.text:
                said: Fields = {"role": "assistant", "content": message.text or None}
                yield said | ({"tool_calls": calls} if calls else {})
        for result in message.results:
            fitting = [each for each in waiting if each[0] == result.call_id]
            if not fitting and result.call_id not in answered:
                fitting = [each for each in waiting if each[1] == result.tool] or waiting
            if fitting:
                call_id, _ = waiting.pop(waiting.index(fitting[0]))
                answered.add(call_id)
                yield {
                    "role": "tool",
                    "tool_call_id": call_id,
                    "content": result_text(result.value),
                }
        if message.role in ("system", "user") and message.text:
            yield {"role": message.role, "content": message.text}


def _definitions(tools: list[Json]) -> Iterator[Fields]:
    for tool in objects([decoded(each) for each in tools]):
        if declared := first(tool, "functionDeclarations", "function_declarations"):
            yield from _definitions(declared if isinstance(declared, list) else [])
            continue
        inner = obj(first(tool, "function", "toolSpec")) or tool
        if name := string(inner.get("name")):
            schema = obj(decoded(first(inner, *_SCHEMA_KEYS)))
            function = {
                "name": composed(name),
                "description": string(first(inner, "description", "short_desc")),
                "parameters": _plain_types(obj(schema.get("json")) or schema) or {"type": "object"},
            }
            yield {"type": "function", "function": function}


def _plain_types(schema: Fields) -> Json:
    """Gemini writes a schema's types in capitals."""

    def lowered(fields: Fields) -> Fields:
        kind = fields.get("type")
        return fields | {"type": kind.lower()} if isinstance(kind, str) else fields

    return json.loads(json.dumps(schema), object_hook=lowered)
