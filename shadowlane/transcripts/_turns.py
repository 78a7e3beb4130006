"""Each model call in a file, as a request that another model can be asked."""

import hashlib
import json
from collections.abc import Iterable, Iterator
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

_START = b'{"messages": ['
_SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema", "params"),
    *("parameters_json_schema", "parametersJsonSchema"),
)


@dataclass(slots=True)
class RecordedTurn:
    """The turns of a transcript share one list of messages, so memory is in step with the file."""

    id: str
    conversation: str
    place: str
    turn: Turn  # what the primary answered
    missing: str | None  # why it cannot be put to another model fairly
    digest: str  # of the body's JSON
    size: int  # likewise
    _messages: list[Fields]
    _count: int
    _rest: Fields

    @property
    def body(self) -> Fields:
        """In OpenAI's chat form."""
        return {"messages": self._messages[: self._count]} | self._rest


def recorded_turns(path: Path, policy: Policy) -> list[RecordedTurn]:
    return [turn for filed in read_runs(path, policy).runs.values() for turn in _turns_of(filed)]


def _turns_of(filed: FiledRun) -> Iterator[RecordedTurn]:
    transcript, run = filed.transcript, filed.run
    request = obj(transcript.fields.get("request")) or transcript.fields
    is_continued = bool(request.get("previous_response_id"))
    usual_tools = list(_definitions(transcript.tools))
    in_run = {call.tool for call in run.calls}
    so_far = _Prompt()
    for index, message in enumerate(transcript.messages):
        is_greeting = message.prompt is None and not so_far.has_user
        if message.role == "assistant" and not message.error and not is_greeting:
            prompt = so_far if message.prompt is None else _Prompt(message.prompt)
            turn = turn_of(message)
            turn.model = turn.model or transcript.model
            tools = list(_definitions(message.tools)) if message.tools else usual_tools
            rest: Fields = {"tools": tools} if tools else {}
            rest |= {"model": turn.model} if turn.model else {}
            called = {call.tool for call in message.calls}
            # A turn that only spoke chose not to call, which means nothing unless it could have.
            called |= set() if tools else prompt.called if message.prompt else in_run
            undefined = called - {tool["function"]["name"] for tool in tools}
            yield RecordedTurn(
                f"{run.id}/{index}",
                filed.conversation or run.id,
                filed.place,
                turn,
                _missing(prompt, undefined, is_continued),
                *prompt.digest_and_size(rest),
                prompt.chat,
                len(prompt.chat),
                rest,
            )
        so_far.add(message)


def _missing(prompt: "_Prompt", undefined: set[str], is_continued: bool) -> str | None:
    if undefined:
        return (
            f"the definitions of its tools are missing ({', '.join(sorted(undefined))[:200]}): "
            "add a `tools` list at the top of each record, or record gen_ai.tool.definitions"
        )
    if not prompt.has_user:
        return "its request was not recorded: turn on the recording of the model's input"
    if is_continued or (prompt.has_results and not prompt.called):
        return "its request leaves out earlier turns, as one with previous_response_id does"
    if prompt.has_media:
        return "its request holds an image, a sound or a file, and only text is carried over"
    return None


class _Prompt:
    """Messages in OpenAI's chat form, with what is known of them so far."""

    def __init__(self, messages: Iterable[ChatMessage] = ()) -> None:
        self.chat: list[Fields] = []
        self.called: set[str] = set()
        self.has_user = self.has_results = self.has_media = False
        self._added = 0
        self._waiting: list[tuple[str, str]] = []
        self._answered: set[str] = set()
        self._hash, self._size = hashlib.sha256(_START), len(_START)
        for message in messages:
            self.add(message)

    def add(self, message: ChatMessage) -> None:
        for said in self._in_chat_form(message):
            text = (", " * bool(self.chat) + json.dumps(said)).encode()
            self._hash.update(text)
            self._size += len(text)
            self.chat.append(said)
        self._added += 1
        self.called.update(call.tool for call in message.calls)
        self.has_user |= message.role == "user"
        self.has_results |= bool(message.results)
        self.has_media |= message.has_media

    def digest_and_size(self, rest: Fields) -> tuple[str, int]:
        """Of the JSON of a body with these messages and then `rest`, without writing it."""
        end = json.dumps({"messages": []} | rest).encode().removeprefix(_START)
        whole = self._hash.copy()
        whole.update(end)
        return whole.hexdigest(), self._size + len(end)

    def _in_chat_form(self, message: ChatMessage) -> Iterator[Fields]:
        """Gemini's calls have no ids, which other APIs require, so they get some."""
        waiting = self._waiting
        if message.role in ("assistant", "code"):
            calls = [
                {
                    "id": call.id or f"call_{self._added}_{number}",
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
            if not fitting and result.call_id not in self._answered:
                fitting = [each for each in waiting if each[1] == result.tool] or waiting
            if fitting:
                call_id, _ = waiting.pop(waiting.index(fitting[0]))
                self._answered.add(call_id)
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
