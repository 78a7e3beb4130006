"""A turn in the making, which each API's parser adds to."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from shadow_core.record import Json
from shadow_core.run import AskedCall, Stop, Turn
from shadow_core.wire.shapes import loads, obj, string

_MAX_LABEL = 500  # characters of a name, id or error message
_MAX_DEPTH = 64  # of arguments; a record nested much deeper cannot be serialised
_MAX_MADE = 100
_CALL_COST = 256  # bytes charged for a call besides its arguments, so that their number is bounded
# Every API's reasons for an early stop, in lower case.
_STOPS: dict[Stop, str] = {
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "filter": """content_filter content_filtered refusal guardrail_intervened safety recitation
        language blocklist prohibited_content spii image_safety image_prohibited_content
        image_recitation""",
    "bad_call": """malformed_function_call unexpected_tool_call too_many_tool_calls
        malformed_tool_use malformed_model_output""",
}
_STOP_OF = {reason: stop for stop, reasons in _STOPS.items() for reason in reasons.split()}


class ResponseTooLargeError(Exception):
    """The response is past the reader's limit."""


@dataclass(slots=True)
class _DraftCall:
    tool: str = ""
    id: str = ""
    pieces: list[str] = field(default_factory=list)
    parsed: Json = None


class Draft:
    """Subclasses read one API. `add` takes a whole response or one event of a stream alike."""

    def __init__(self, max_bytes: int) -> None:
        self.model = ""
        self.error: str | None = None
        self.stopped: Stop | None = None
        self.complete = False  # the model has finished; usage may still follow
        self.ended = False  # nothing of interest can follow
        self.made: set[str] = set()  # ids of what the provider keeps: messages and containers
        self._text: list[str] = []
        self._calls: dict[Hashable, _DraftCall] = {}
        self._max_bytes = self._room = max_bytes

    def add(self, event: dict[str, Any]) -> None:
        raise NotImplementedError

    def fill_usage(self, turn: Turn) -> None:
        raise NotImplementedError

    def say(self, text: Json) -> None:
        if text := string(text):
            self._spend(len(text))
            self._text.append(text)

    def ask(self, key: Hashable, tool: Json = "", call_id: Json = "", piece: Json = None) -> None:
        """Begin or continue a call. `piece` is some of its arguments' text, or all, parsed."""
        if key not in self._calls:
            self._spend(_CALL_COST)
            self._calls[key] = _DraftCall()
        call = self._calls[key]
        call.tool = call.tool or string(tool)[:_MAX_LABEL]
        call.id = call.id or string(call_id)[:_MAX_LABEL]
        if isinstance(piece, str):
            if piece:
                self._spend(len(piece))
                call.pieces.append(piece)
        elif piece is not None:
            if _is_too_deep(piece):
                raise ResponseTooLargeError
            self._spend(len(repr(piece)))
            call.parsed = piece

    def stop(self, reason: Json) -> None:
        if reason:
            self.stopped = _STOP_OF.get(string(reason).lower(), self.stopped)

    def note_made(self, made_id: Json) -> None:
        if (made_id := string(made_id)[:_MAX_LABEL]) and len(self.made) < _MAX_MADE:
            self.made.add(made_id)

    def has_call(self, key: Hashable) -> bool:
        return key in self._calls

    def next_key(self) -> Hashable:
        return ("next", len(self._calls))

    def start_over(self) -> None:
        self._text, self._calls, self._room = [], {}, self._max_bytes

    def fail(self, error: Json) -> None:
        message = string(obj(error).get("message")) or string(error) or "the provider sent an error"
        self.error = message[:_MAX_LABEL]

    def fill(self, turn: Turn) -> None:
        turn.model = self.model[:_MAX_LABEL] or turn.model
        turn.text = "".join(self._text)
        turn.stopped = self.stopped
        turn.asked = [
            AskedCall(call.tool, _arguments(call), call.id or None) for call in self._calls.values()
        ]
        self.fill_usage(turn)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise ResponseTooLargeError


def _arguments(call: _DraftCall) -> Json:
    text = "".join(call.pieces)
    if not text.strip():
        return {} if call.parsed is None else call.parsed
    parsed = loads(text)
    return text if parsed is None or _is_too_deep(parsed) else parsed


def _is_too_deep(value: Json) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return False
    return True
