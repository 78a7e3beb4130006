"""What became of each call that the model asked for, going by the run's record alone.

An ask is matched with a call by its name, the name that its function is declared under, or an
alias. No word in a name or a result decides anything.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from shadow_core.record import Json
from shadow_core.replay import ToolPolicy
from shadow_core.run import MAX_OFFERED, AskedCall, Call, Run, agreed_kind

Fate = Literal[
    "waits",  # for a person or for the client
    "refused",  # by a framework, whose adapter would have seen it run
    "unseen",  # the model got a result, and nothing shows that the tool did not run
]

# What a tool raises to pause its agent until a person or the client has answered.
_PAUSES = (
    "langgraph.errors:GraphInterrupt",
    "langgraph.errors:NodeInterrupt",
    "pydantic_ai.exceptions:ApprovalRequired",
    "pydantic_ai.exceptions:CallDeferred",
)
_NO_POLICY = ToolPolicy()


class OpenAsk(NamedTuple):
    """An ask with no recorded call behind it."""

    asked: AskedCall
    turn: int
    fate: Fate


def open_asks(run: Run, tools: Mapping[str, ToolPolicy]) -> Iterator[OpenAsk]:
    """Those that matter: not an output tool's, a handoff's, an invented tool's or a cached read."""
    if {"max_calls", "own_fault"} & set(run.limits_hit):  # calls may be missing
        return
    for turn, asked in _without_a_call(run, tools):
        policy = tools.get(asked.tool, _NO_POLICY)
        if asked.cover == "harmless" or is_invented(asked.tool, run.offered):
            continue
        is_broken = isinstance(asked.arguments, str) and asked.arguments.lstrip().startswith("{")
        # An earlier release did not say whether it was answered.
        answered = turn < len(run.turns) - 1 if asked.answered is None else asked.answered
        if not answered or policy.proposal:
            if not (is_broken or run.error or run.turns[turn].cut_short):
                yield OpenAsk(asked, turn, "waits")
        elif asked.answered is None or agreed_kind(asked.kind, policy.kind) == "read":
            continue
        elif asked.cover is None or (asked.cover == "declared" and not is_broken):
            yield OpenAsk(asked, turn, "unseen")
        elif not is_broken:
            yield OpenAsk(asked, turn, "refused")


def is_invented(name: str, offered: Collection[str]) -> bool:
    """With none offered, the tools may be stored at the provider."""
    return 0 < len(offered) < MAX_OFFERED and name not in offered


def is_pause(call: Call) -> bool:
    return call.raised is not None and call.raised.type in _PAUSES


def with_proposals(
    run: Run, tools: Mapping[str, ToolPolicy], harmless: Collection[str] = ()
) -> Run:
    """The run with a call for each ask that waits or was refused, after its other calls.

    `harmless` names output tools and handoffs, for a run of a release that did not mark them.
    """
    added = [
        Call(
            asked.runs_as or asked.tool,
            asked.arguments,
            asked.kind,
            "ok" if fate == "waits" else "rejected",
            source="proposed",
            turn=turn,
        )
        for asked, turn, fate in open_asks(run, tools)
        if fate != "unseen" and not (asked.answered is None and asked.tool in harmless)
    ]
    if not (added or any(map(is_pause, run.calls))):
        return run
    calls = list(run.calls)
    for index, call in enumerate(calls):
        if is_pause(call) and not _is_resumed(call, calls[index + 1 :]):
            calls[index] = replace(call, outcome="ok", raised=None, source="proposed")
    return replace(run, calls=calls + added)


def _is_resumed(call: Call, later: list[Call]) -> bool:
    return any((each.tool, each.arguments) == (call.tool, call.arguments) for each in later)


def _without_a_call(run: Run, tools: Mapping[str, ToolPolicy]) -> list[tuple[int, AskedCall]]:
    def group(name: str) -> str:
        return min([name, *tools.get(name, _NO_POLICY).aliases])

    asks: dict[str, list[tuple[int, AskedCall]]] = {}
    for index, turn in enumerate(run.turns):
        for asked in turn.asked:
            asks.setdefault(group(asked.runs_as or asked.tool), []).append((index, asked))
    calls: dict[str, list[Call]] = {}
    for call in run.calls if asks else ():
        # One that came before any turn, such as an approved one, was asked for in an earlier run.
        if not call.handoff and (call.turn is not None or not _says_answered(run)):
            calls.setdefault(group(call.tool), []).append(call)
    left = [each for name in asks for each in _unmatched(asks[name], calls.get(name, []))]
    return sorted(left, key=lambda each: each[0])


def _says_answered(run: Run) -> bool:
    first = next(asked for turn in run.turns for asked in turn.asked)
    return first.answered is not None


def _unmatched(asks: list[tuple[int, AskedCall]], calls: list[Call]) -> list[tuple[int, AskedCall]]:
    """Of one tool. With too few calls, each goes to the ask that it fits best."""
    if len(calls) >= len(asks):
        return []
    left = list(asks)
    for call in calls:
        fits = [
            (turn == call.turn, _agreeing(asked.arguments, call.arguments), bool(asked.answered))
            for turn, asked in left
        ]
        del left[fits.index(max(fits))]
    return left


def _agreeing(asked: Json, given: Json) -> int:
    if not (isinstance(asked, dict) and isinstance(given, dict)):
        return int(asked == given)
    return sum(name in given and given[name] == value for name, value in asked.items())
