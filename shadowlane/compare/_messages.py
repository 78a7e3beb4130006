"""A run from a transcript in OpenAI chat or Anthropic form."""

import json
import math
import re
from typing import Any

from shadow_core import RecordError
from shadow_core.arguments import unwrapped
from shadow_core.record import Json
from shadow_core.run import AskedCall, Call, Run, RunError, Turn
from shadow_core.wire.shapes import obj, string

Message = dict[str, Any]

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_CALL_BLOCKS = ("tool_use", "mcp_tool_use")
_RESULT_BLOCKS = ("tool_result", "mcp_tool_result")


def run_from_transcript(run_id: str, record: Message, error_pattern: re.Pattern[str]) -> Run:
    messages = unwrapped(record["messages"])
    if not isinstance(messages, list):
        raise RecordError("`messages` is not a list")
    builder = _Builder(Run(run_id, string(record.get("version"))), error_pattern)
    builder.instructions.append(_text(record.get("system")))
    for number, message in enumerate(messages, 1):
        try:
            builder.add(message)
        except RecordError as error:
            raise RecordError(f"message {number}: {error}") from None
    run = builder.run
    run.system_prompt = "\n".join(filter(None, builder.instructions)) or None
    run.seconds = _number(record, "seconds")
    if error_text := record.get("error"):
        run.error = RunError("crash", string(error_text))
    for turn in run.turns:
        turn.model = turn.model or string(record.get("model")) or None
    if run.turns and run.tokens is None and obj(record.get("usage")):
        for turn in run.turns:  # the total is known, so one turn carries it
            turn.input_tokens = turn.output_tokens = 0
        _read_usage(run.turns[-1], record["usage"])
    return run


class _Builder:
    def __init__(self, run: Run, error_pattern: re.Pattern[str]) -> None:
        self.run = run
        self.instructions: list[str] = []
        self._error_pattern = error_pattern
        self._user_spoke = False
        # Ids repeat within some runs, so a result goes to the latest turn that awaits its id.
        self._unanswered: dict[str, list[Call]] = {}

    def add(self, message: Json) -> None:
        if not isinstance(message, dict):
            raise RecordError("this is not an object")
        role = string(message.get("role")).strip().lower()
        if role not in _ROLES:
            found = f"the role is {role[:40]!r}" if role else "there is no `role`"
            raise RecordError(f"{found}: use one of {', '.join(_ROLES)}")
        content = message.get("content")
        parts = content if isinstance(content, list) else [content]
        blocks = [] if isinstance(content, str) else list(map(obj, parts))
        if role == "assistant":
            self._add_turn(message, blocks)
        elif role == "user":
            self._add_user()
        elif role in ("system", "developer"):
            self.instructions.append(_text(content))
        results = blocks and [block for block in blocks if block.get("type") in _RESULT_BLOCKS]
        for result in results or ([message] if role in ("tool", "function") else []):
            self._add_result(result)

    def _add_user(self) -> None:
        run = self.run
        # A greeting before the user's first message, with no usage, is canned: no model wrote it.
        if not self._user_spoke and not run.calls:
            run.turns = [turn for turn in run.turns if turn.tokens is not None]
        self._user_spoke = True

    def _add_turn(self, message: Message, blocks: list[Message]) -> None:
        text = _text(message.get("content")) or string(message.get("refusal"))
        turn = Turn(model=string(message.get("model")) or None, text=text)
        if usage := message.get("usage"):
            _read_usage(turn, obj(usage))
        # Some exports give each call both under `tool_calls` and as a block.
        entries = (
            unwrapped(message.get("tool_calls"))
            or [block for block in blocks if block.get("type") in _CALL_BLOCKS]
            or ([message["function_call"]] if message.get("function_call") else [])
        )
        if not isinstance(entries, list):
            raise RecordError("`tool_calls` is not a list")
        if entries:
            turn.asked = list(map(_asked, entries))
            calls = [Call(a.tool, a.arguments, turn=len(self.run.turns)) for a in turn.asked]
            for asked, call in zip(reversed(turn.asked), reversed(calls), strict=True):
                self._unanswered.setdefault(asked.id or "", []).append(call)
            self.run.calls += calls
        self.run.turns.append(turn)
        if text or not entries:
            self.run.answer = text

    def _add_result(self, result: Message) -> None:
        call_id = _id(result.get("tool_call_id", result.get("tool_use_id")))
        waiting = self._unanswered.get(call_id or "") or self._unanswered.get("")
        if not waiting and call_id is None:
            waiting = self._first_of_latest_turn()
        if not waiting:  # a history that was trimmed between a call and its result
            return
        named = [i for i, call in enumerate(waiting) if call.tool == result.get("name")]
        call = waiting.pop(named[-1] if named else -1)
        content = result.get("content")
        call.result = _text(content) or content
        if (
            _is_set(result.get("is_error") or result.get("isError") or result.get("error"))
            or result.get("status") == "error"
            or self._error_pattern.search(_result_text(call.result).lstrip())
        ):
            call.outcome = "rejected"

    def _first_of_latest_turn(self) -> list[Call] | None:
        ids = [asked.id or "" for turn in self.run.turns[-1:] for asked in turn.asked]
        return next(filter(None, map(self._unanswered.get, ids)), None)


def _is_set(flag: Json) -> bool:
    return bool(flag) and not (isinstance(flag, str) and flag.lower() == "false")


def _result_text(result: Json) -> str:
    if result is None or isinstance(result, str):
        return result or ""
    try:
        return json.dumps(result, ensure_ascii=False)
    except RecursionError:
        raise RecordError("the result is nested too deeply") from None


def _asked(entry: Json) -> AskedCall:
    call = obj(obj(entry).get("function") or obj(entry).get("custom") or entry)
    if not (name := string(call.get("name"))):
        raise RecordError("a tool call has no `name`")
    arguments = call["arguments"] if "arguments" in call else call.get("input", call.get("args"))
    if isinstance(arguments, str) and arguments.strip() in ("", "null"):
        arguments = None
    return AskedCall(name, unwrapped(arguments), _id(entry.get("id")))


def _id(value: Json) -> str | None:
    return None if value is None or value == "" else str(value)


def _text(content: Json) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    parts = content if isinstance(content, list) else [content]
    return "".join(part if isinstance(part, str) else _text_part(part) for part in parts)


def _text_part(part: Json) -> str:
    fields = obj(part)
    is_text = fields.get("type") in ("text", "input_text", "output_text", "refusal")
    return string(fields.get("text") or fields.get("refusal")) if is_text else ""


def _read_usage(turn: Turn, usage: Message) -> None:
    turn.input_tokens = _count(usage, "prompt_tokens")
    if turn.input_tokens is not None:
        turn.output_tokens = _count(usage, "completion_tokens")
        turn.cached_tokens = _count(obj(usage.get("prompt_tokens_details")), "cached_tokens")
    elif (fresh := _count(usage, "input_tokens")) is not None:
        turn.output_tokens = _count(usage, "output_tokens")
        # Anthropic's count leaves out what was read from or written to the cache.
        turn.cached_tokens = _count(usage, "cache_read_input_tokens")
        turn.cache_write_tokens = _count(usage, "cache_creation_input_tokens")
        turn.input_tokens = fresh + (turn.cached_tokens or 0) + (turn.cache_write_tokens or 0)


def _count(fields: Message, name: str) -> int | None:
    return None if (number := _number(fields, name)) is None else int(number)


def _number(fields: Message, name: str) -> float | None:
    if (value := fields.get(name)) is None or value == "":
        return None
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < 2**53:
        raise RecordError(f"`{name}` is not a number from 0 up")
    return number
