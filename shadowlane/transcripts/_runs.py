"""From a transcript to a run."""

import json
import math
import re

from shadow_core import RecordError
from shadow_core.record import Json
from shadow_core.run import MAX_OFFERED, Call, Run, RunError, Turn
from shadow_core.wire import offered_tools
from shadow_core.wire.shapes import obj
from shadowlane.transcripts._forms import ChatMessage, Fields, ToolResult, Transcript, composed
from shadowlane.transcripts._rejections import says_it_failed

_INPUT_TOKENS = (
    *("prompt_tokens", "input_tokens", "promptTokens", "inputTokens", "request_tokens"),
    *("promptTokenCount", "prompt_token_count"),
)
_OUTPUT_TOKENS = (
    *("completion_tokens", "output_tokens", "completionTokens", "outputTokens", "response_tokens"),
    *("candidatesTokenCount", "candidates_token_count"),
)


def run_of(run_id: str, transcript: Transcript, error_pattern: re.Pattern[str]) -> Run:
    """Also notes in each of the user's messages how many turns came before it."""
    builder = _RunBuilder(Run(run_id, transcript.version), error_pattern)
    for number, message in enumerate(transcript.messages, 1):
        try:
            builder.add(message)
        except RecordError as error:
            raise RecordError(f"message {number}: {error}") from None
    run = builder.run
    builder.mark_proposals()
    if not run.calls:
        _refuse_lost_calls(transcript.messages)
    run.system_prompt = "\n".join(dict.fromkeys(filter(None, builder.instructions))) or None
    run.seconds, run.offered = transcript.seconds, _offered(transcript)
    if transcript.error is not None:
        run.error = RunError("crash", transcript.error)
    for turn in run.turns:
        turn.model = turn.model or transcript.model
    if run.turns and run.tokens is None and transcript.usage:
        for turn in run.turns:  # the total is known, so one turn carries it
            turn.input_tokens = turn.output_tokens = 0
        _read_usage(run.turns[-1], transcript.usage)
    return run


def _offered(transcript: Transcript) -> list[str]:
    """They tell a tool that was renamed from one that was only not used."""
    tools = [*transcript.tools, *(t for each in transcript.messages for t in each.tools or ())]
    names = offered_tools({"tools": tools, "toolConfig": {"tools": tools}})
    return [*dict.fromkeys(map(composed, names))][:MAX_OFFERED]


def _refuse_lost_calls(messages: list[ChatMessage]) -> None:
    """A result without a call shows that the export left the calls out."""
    has_turn = False  # before the first, a result may be left from a trimmed history
    for number, message in enumerate(messages, 1):
        has_turn |= message.role == "assistant"
        if has_turn and message.results:
            raise RecordError(
                f"message {number} is a tool's result, and no message holds its call: export the "
                "assistant's `tool_calls` too"
            )


def turn_of(message: ChatMessage) -> Turn:
    turn = Turn(model=message.model, text=message.text, asked=message.calls, error=message.error)
    if message.usage:
        _read_usage(turn, message.usage)
    return turn


class _RunBuilder:
    def __init__(self, run: Run, error_pattern: re.Pattern[str]) -> None:
        self.run = run
        self.instructions: list[str] = []
        self._error_pattern = error_pattern
        self._user_spoke = False
        # Ids repeat within some runs, so a result goes to the latest turn that awaits its id.
        self._unanswered: dict[str, list[Call]] = {}

    def add(self, message: ChatMessage) -> None:
        run = self.run
        if message.role == "system":
            self.instructions.append(message.text)
        elif message.role == "user":
            # A greeting before the user's first message, with no usage, is canned.
            if not self._user_spoke and not run.calls:
                run.turns = [turn for turn in run.turns if turn.tokens is not None]
            self._user_spoke = True
            message.turns_before = len(run.turns)
        turn = len(run.turns) if message.role == "assistant" else None
        calls = [Call(asked.tool, asked.arguments, turn=turn) for asked in message.calls]
        for asked, call in zip(reversed(message.calls), reversed(calls), strict=True):
            self._unanswered.setdefault(asked.id or "", []).append(call)
        run.calls += calls
        if turn is not None:
            run.turns.append(turn_of(message))
            if message.text or not calls:
                run.answer = message.text
        for result in message.results:
            self._add_result(result)

    def mark_proposals(self) -> None:
        """A call that the transcript ends on, with no result, waits for a person or the client."""
        for call in (call for waiting in self._unanswered.values() for call in waiting):
            if call.turn == len(self.run.turns) - 1:
                call.source = "proposed"

    def _add_result(self, result: ToolResult) -> None:
        waiting = self._unanswered.get(result.call_id or "") or self._unanswered.get("")
        if not waiting and result.call_id is None:
            waiting = self._waiting_in_latest_turn(result.tool)
        if not waiting:  # a history that was trimmed between a call and its result
            return
        named = [i for i, call in enumerate(waiting) if call.tool == result.tool]
        call = waiting.pop(named[-1] if named else -1)
        call.result = result.value
        text = result_text(call.result).lstrip()
        if result.failed or self._error_pattern.search(text) or says_it_failed(call):
            call.outcome = "rejected"

    def _waiting_in_latest_turn(self, tool: str | None) -> list[Call] | None:
        asked = [each for turn in self.run.turns[-1:] for each in turn.asked]
        ids = [each.id or "" for each in sorted(asked, key=lambda each: each.tool != tool)]
        return next(filter(None, map(self._unanswered.get, ids)), None)


def result_text(result: Json) -> str:
    if result is None or isinstance(result, str):
        return result or ""
    try:
        return json.dumps(result, ensure_ascii=False)
    except RecursionError:
        raise RecordError("the result is nested too deeply") from None


def _read_usage(turn: Turn, usage: Fields) -> None:
    if (fresh := _count(usage, *_INPUT_TOKENS)) is None:
        return
    # Anthropic's and Bedrock's counts leave out what was read from or written to the cache.
    read = _count(usage, "cache_read_input_tokens", "cacheReadInputTokens")
    written = _count(usage, "cache_creation_input_tokens", "cacheWriteInputTokens")
    if "prompt_tokens" in usage:
        read = written = None
    turn.input_tokens = fresh + (read or 0) + (written or 0)
    turn.cache_write_tokens = written
    details = obj(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    turn.cached_tokens = _count(details, "cached_tokens") if read is None else read
    if (output := _count(usage, *_OUTPUT_TOKENS)) is not None:
        thoughts = _count(usage, "thoughtsTokenCount", "thoughts_token_count")  # Gemini's are apart
        turn.output_tokens = output + (thoughts or 0)


def _count(fields: Fields, *names: str) -> int | None:
    return next((int(n) for name in names if (n := number(fields, name)) is not None), None)


def number(fields: Fields, name: str) -> float | None:
    if (value := fields.get(name)) is None or value == "":
        return None
    try:
        found = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        found = math.nan
    if not 0 <= found < 2**53:
        raise RecordError(f"`{name}` is not a number from 0 up")
    return found
