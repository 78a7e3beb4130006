"""Links a request that resumes to the one that paused, by the primary's runs alone.

A pause is filed under marks. Each joins what waits, such as a call's id, with where it waits, such
as the conversation. The resuming request has clues, which are made in the same way.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping

from shadow_core.asks import with_proposals
from shadow_core.capture import Captured
from shadow_core.record import Json
from shadow_core.replay import ToolPolicy
from shadow_core.run import AskedCall, Call, Run

_UNIQUE_FROM = 16  # characters. A shorter id, such as call_0, may be in every conversation
_MOST = 8  # of what waits, and of places


def unanswered(run: Run) -> list[AskedCall]:
    asks = (asked for turn in run.turns for asked in turn.asked)
    return [asked for asked in asks if asked.answered is False and asked.cover != "harmless"]


def proposals(run: Run, tools: Mapping[str, ToolPolicy]) -> list[Call]:
    calls = with_proposals(run, tools).calls
    return [call for call in calls if call.proposed and call.outcome == "ok"]


def unasked_calls(run: Run) -> list[Call]:
    """The writes that no turn of this run asked for, as an approved one is."""
    outermost = (call for call in run.calls if call.parent is None and not call.handoff)
    return [call for call in outermost if call.turn is None and call.kind in (None, "write")]


def marks_of(capture: Captured) -> list[str]:
    """Empty unless the run paused. A tool that only the client runs leaves the agent no pause."""
    run = capture.primary
    is_covered = any(asked.cover for asked in unanswered(run))
    if run.error or not (run.pauses or (is_covered and proposals(run, {}))):
        return []
    ids = [*run.pauses, *(asked.id for asked in unanswered(run) if asked.id)]
    return _joined(capture, ids, proposals(run, {}))


def clues_of(capture: Captured) -> list[str]:
    return _joined(capture, capture.primary.resumes, unasked_calls(capture.primary))


def _joined(capture: Captured, ids: list[str], calls: list[Call]) -> list[str]:
    if not (ids or calls):
        return []
    addresses = [*dict.fromkeys(_addresses(capture.primary))][:_MOST]
    places = [*addresses, *filter(None, [capture.mirrored.conversation])]
    if not addresses:  # the client keeps the state, and the user's last words tell whose it is
        said = [line for line in capture.primary.opening or () if line.startswith("user: ")]
        places += said[-2:]  # a rejection may come with words of its own
    whats = [*ids[:_MOST], *(call.tool for call in calls[:_MOST])]
    marks: list[Json] = [[what, place] for what in whats for place in places]
    marks += [each for each in ids[:_MOST] if len(each) >= _UNIQUE_FROM]
    if not addresses:
        marks += [[call.tool, call.arguments] for call in calls[:_MOST]]
    return [*dict.fromkeys(map(_digest, marks))]


def _addresses(run: Run) -> Iterator[str]:
    """The first argument of each load and save, such as a thread's id."""
    for call in state_calls(run):
        first = next(iter(call.arguments.values()), None) if call.arguments else None
        if isinstance(first, str | int):
            yield str(first)


def state_calls(run: Run) -> Iterable[Call]:
    """Not the user, the time or ids, which are part of the request."""
    calls = (call for call in run.calls if call.kind == "state")
    return (c for c in calls if isinstance(c.arguments, dict) and not c.tool.startswith("dryrun."))


def _digest(mark: Json) -> str:
    return hashlib.blake2b(json.dumps(mark, sort_keys=True).encode(), digest_size=12).hexdigest()


def is_resumed_by(pause: Run, run: Run) -> bool:
    """A mark may be no more than a tool's name in a conversation, so look at the call as well."""
    ids = {*pause.pauses, *(asked.id for asked in unanswered(pause) if asked.id)}
    if ids and run.resumes:
        return not ids.isdisjoint(run.resumes)
    return any(
        proposal.tool == call.tool and _has_all(call.arguments, proposal.arguments)
        for proposal in proposals(pause, {})
        for call in unasked_calls(run)
    )


def _has_all(given: Json, asked: Json) -> bool:
    """The code may add arguments, such as defaults."""
    if isinstance(given, dict) and isinstance(asked, dict):
        return all(given.get(name) == value for name, value in asked.items())
    return bool(given == asked)


def waiting_tools(capture: Captured) -> set[str] | None:
    """The tools that are named in a pause that the primary began from. None if it began from none.

    This needs no earlier capture, and so it tells that one is missing.
    """
    run = capture.primary
    approved = {call.tool for call in unasked_calls(run)}
    if not (run.resumes or approved):
        return None
    loaded = json.dumps([call.result for call in state_calls(run) if not call.saves])
    held = loaded + capture.mirrored.request.body.decode(errors="replace")
    names = {*run.offered, *approved, *(run.code or ())} - {call.tool for call in state_calls(run)}
    named = {name for name in names if f'"{name}"' in held or f'"{name}\\' in held}
    if run.resumes or any(name in loaded or name in run.offered for name in approved & named):
        return named
    return None
