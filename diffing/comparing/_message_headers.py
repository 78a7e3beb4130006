"""Headers of queued messages that change in every run, such as a request's id.

The runs show which those are. A name does not: `event-id` may be made up, or may be the order's.
"""

import json
from collections import defaultdict
from dataclasses import replace

from diffing.comparing._further import Reference
from diffing.comparing._values import as_time, is_generated
from shadow_core.message_headers import headers_in, with_headers, without_headers
from shadow_core.record import Json
from shadow_core.run import Call, Run

_SAME_MOMENT = 3600  # seconds by which a replay may follow the primary
_A_TICK = 60  # seconds by which one shadow may follow the other
_ANY_VALUE = "(another in each run)"

_Header = tuple[str, str]  # a tool, and the header's name


def with_steady_headers(runs: list[Run]) -> list[Run]:
    """`runs` begin with the primary's."""
    usual, *shadows = map(_headers, runs)
    changing: dict[_Header, bool] = {}  # whether it stays, to show that one shadow lacks it
    for tool, name in {key for each in (usual, *shadows) for key in each}:
        # A shadow that sent no such message says nothing about its headers.
        sent = [
            each.get((tool, name), [])
            for each, run in zip(shadows, runs[1:], strict=True)
            if any(call.tool == tool for call in run.calls)
        ]
        if sent and _changes(runs[0], usual.get((tool, name), []), sent):
            changing[tool, name] = any(sent) and not all(sent)
    return [_steady(run, changing) for run in runs] if changing else runs


def _headers(run: Run) -> dict[_Header, list[Json]]:
    found = defaultdict(list)
    for call in run.calls:
        for name, value in headers_in(call.arguments).items():
            found[call.tool, name].append(value)
    return found


def _changes(primary: Run, usual: list[Json], sent: list[list[Json]]) -> bool:
    if any(value in usual for values in sent for value in values):
        return all(_has_ticked(primary, usual, values) for values in sent)
    if not all(sent):  # on both, it is one that only production has
        return len(sent) > 1 and bool(usual)
    if len(sent) == 1:
        return bool(usual) and _is_made_up(primary, usual[0], sent[0][0])
    ours, theirs = (values[0] for values in sent)
    if not usual:
        return ours == theirs or (is_generated(ours) and is_generated(theirs))
    further = Reference(primary).why_further
    return not (further(usual[0], ours, theirs) or further(usual[0], theirs, ours))


def _has_ticked(primary: Run, usual: list[Json], values: list[Json]) -> bool:
    """A clock in whole seconds may give a quick shadow the primary's time, and not the other."""

    def ticked(first: Json, value: Json) -> bool:
        before, after = as_time(first), as_time(value)
        if before is None or after is None:
            return False
        return 0 <= after - before < _A_TICK and not _is_data(primary, first)

    return len(usual) == len(values) and all(map(ticked, usual, values))


def _is_made_up(primary: Run, usual: Json, value: Json) -> bool:
    """With one shadow, only the values can tell."""
    before, after = as_time(usual), as_time(value)
    if before is not None and after is not None:
        return abs(after - before) < _SAME_MOMENT
    return is_generated(usual) and is_generated(value) and not _is_data(primary, usual)


def _is_data(primary: Run, value: Json) -> bool:
    """The run used it elsewhere."""
    calls = [[without_headers(call.arguments), call.result] for call in primary.calls]
    return str(value) in json.dumps([calls, primary.opening], default=str)


def _steady(run: Run, changing: dict[_Header, bool]) -> Run:
    def steady(call: Call) -> Call:
        headers = {
            name: _ANY_VALUE if (call.tool, name) in changing else value
            for name, value in headers_in(call.arguments).items()
            if changing.get((call.tool, name), True)
        }
        return replace(call, arguments=with_headers(call.arguments, headers))

    return replace(run, calls=[*map(steady, run.calls)])
