"""Notes what covers each tool that the model asks for, and whether it was given a result.

The worker judges those notes, in `shadow_core.asks`. A replay is stopped here, before a tool that
nothing covers could run.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from dryrun.runtime._errors import RunStopped
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, current, enclosing_call
from shadow_core.asks import is_invented
from shadow_core.replay import ToolPolicy
from shadow_core.run import MAX_OFFERED, AskedCall, Cover, Turn, agreed_kind
from shadow_core.wire import ModelCall, offered_tools
from shadow_core.wire.shapes import objects
from shadow_core.wire.tool_results import ReturnedResult, messages_of, tool_results

_MAX_NAMES = 5000
_OWN_TYPES = (None, "function", "custom", "namespace")  # a tool of any other is the provider's

# Both by the model's name for a tool.
_covers: dict[str, Cover] = {}
_recorded_names: dict[str, str] = {}


def note_covered(name: str) -> None:
    """For an adapter: whenever its framework runs this tool, a call is recorded."""
    if len(_covers) < _MAX_NAMES:
        _covers.setdefault(name, "adapter")


def note_harmless(name: str) -> None:
    """For an adapter: the tool only gives the answer, or steers the agent."""
    if len(_covers) < _MAX_NAMES:
        _covers[name] = "harmless"


def note_recorded_as(name: str, recorded: str) -> None:
    """For an adapter: the tool's calls are recorded under another name than the model's."""
    if name != recorded and len(_recorded_names) < _MAX_NAMES:
        _recorded_names[name] = recorded


def note_waiting(name: str, arguments: Any) -> None:
    """For an adapter: this call waits for a person, whatever the model is told meanwhile."""
    if recorder := current():
        recorder.part(_Waiting).calls.append((name, arguments))


class _Waiting:
    def __init__(self, _: Recorder) -> None:
        self.calls: list[tuple[str, Any]] = []


def _cover_of(name: str) -> Cover | None:
    is_declared = _recorded_names.get(name, name) in process.tools or name in process.reads
    return _covers.get(name) or ("declared" if is_declared else None)


@dataclass
class _Request:
    turn: Turn
    body: dict[str, Any]
    results: list[ReturnedResult]
    inside_write: bool  # so no shadow process makes it, and its calls are part of that write


class Coverage:
    """Of one run. Call it under the recorder's lock. Its `note_` methods may raise RunStopped."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._run = recorder, recorder.run
        self._known = recorder.envelope.known_tools if recorder.envelope else None
        self._open: list[_Request] = []  # whose asks are not all answered yet

    def note_request(self, turn: Turn, call: ModelCall) -> None:
        run = self._run
        is_known = any(each.body is call.earlier for each in self._open)
        offered = [] if is_known else offered_tools(call.body)
        run.offered = list(dict.fromkeys([*run.offered, *offered]))[:MAX_OFFERED]
        latest = _Request(turn, call.body, [*tool_results(call.body)], _is_inside_a_write())
        waiting = self._recorder.part(_Waiting).calls
        for request in self._open:
            for asked in request.turn.asked:
                if not (asked.answered or (asked.tool, asked.arguments) in waiting):
                    asked.answered = _answers(latest, asked, request)
        self._open = [each for each in self._open if not _is_settled(each.turn)]
        self._open.append(latest)
        if self._known and self._known.may_offer is not None:
            tools = objects(call.body.get("tools"))
            hosted = [each.get("name") for each in tools if each.get("type") not in _OWN_TYPES]
            allowed = {*self._known.may_offer, *self._known.may_ask}
            self._stop_for(name for name in offered if name not in allowed and name not in hosted)

    def note_response(self, turn: Turn) -> None:
        inside_write = any(each.turn is turn and each.inside_write for each in self._open)
        for asked in turn.asked:
            asked.answered = False
            asked.cover = "harmless" if inside_write else _cover_of(asked.tool)
            asked.runs_as = _recorded_names.get(asked.tool)
            name = asked.runs_as or asked.tool
            asked.kind = process.tools[name].kind if name in process.tools else None
            if name in process.reads:
                asked.kind = agreed_kind(asked.kind, "read")
        if known := self._known:
            names = (asked.tool for asked in turn.asked if asked.tool not in known.may_ask)
            self._stop_for(name for name in names if not is_invented(name, self._run.offered))

    def _stop_for(self, names: Iterable[str]) -> None:
        if uncovered := [name for name in dict.fromkeys(names) if not self._is_covered(name)]:
            self._run.stopped_for = self._run.stopped_for or uncovered[:MAX_OFFERED]
            message = f"nothing covers the tool {uncovered[0]}, so it would run for real"
            self._recorder.stop("crash", message)
            raise RunStopped(message)

    def _is_covered(self, name: str) -> bool:
        assert self._recorder.envelope
        policy = self._recorder.envelope.tools.get(name, ToolPolicy())
        if policy.kind == "read" or policy.proposal:
            return True
        return any(map(_cover_of, (name, *policy.aliases)))


def _is_inside_a_write() -> bool:
    call = enclosing_call()
    while call and not call.writes:
        call = call.enclosing
    return call is not None


def _is_settled(turn: Turn) -> bool:
    is_over = turn.seconds is not None and turn.error is None  # a failed one may be tried again
    return is_over and all(asked.answered for asked in turn.asked)


def _answers(later: _Request, asked: AskedCall, earlier: _Request) -> bool:
    """Whether the later request tells the model what came of its call in the earlier one."""

    def results(request: _Request) -> list[ReturnedResult]:
        return [
            each
            for each in request.results
            if (each.id == asked.id if each.id and asked.id else each.tool in ("", asked.tool))
        ]

    # Compared with the earlier ones, since some servers use an id like call_0 again and again.
    if (now := results(later)) and now != results(earlier):
        return True
    # A loop of its own may hand the result back in any form, such as the user's words.
    return asked.cover != "adapter" and _goes_on_from(later.body, earlier.body)


def _goes_on_from(later: dict[str, Any], earlier: dict[str, Any]) -> bool:
    if later.get("previous_response_id"):
        return True
    before, now = _conversation(earlier), _conversation(later)
    if now[:1] == before[:1] and len(now) > len(before):
        return True
    return bool(before) and before[-1] in now[:-1]  # the history may have been trimmed


def _conversation(body: dict[str, Any]) -> list[dict[str, Any]]:
    """Without the system prompt, which may hold the time."""
    if isinstance(text := body.get("input"), str):
        return [{"role": "user", "content": text}]
    messages = messages_of(body)
    return list(itertools.dropwhile(lambda m: m.get("role") in ("system", "developer"), messages))
