"""Which tools have other code in the candidate, and what its changed reads gave when they ran."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from diffing.comparing._findings import Finding, about_tool, distinct
from shadow_core.arguments import normalise
from shadow_core.config.policy import Policy
from shadow_core.errors import RecordError
from shadow_core.record import Json
from shadow_core.run import Call, Run, agreed_kind

Code = dict[str, set[str]]  # each tool's fingerprints, by the config's name for it
Leaves = dict[tuple[str | int, ...], Json]

STAMP = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|\b\d\d:\d\d:\d\d[\d.]*"
    r"|[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
)
_FAR = 10  # times: a number so far from both others is no drift
_ABSENT = ...


def code_of(reported: Mapping[str, str] | None, policy: Policy) -> Code:
    code: Code = {}
    for name, fingerprints in (reported or {}).items():
        code.setdefault(policy.tool_name(name), set()).update(fingerprints.split())
    return code


def changed_tools(old: Code, new: Code) -> set[str]:
    """Those that both have, and of which `new` has a body that `old` lacks."""
    return {name for name, bodies in new.items() if name in old and bodies - old[name]}


def primary_code(primary: Run, control: Run | None) -> dict[str, str] | None:
    """The control tells what the primary's run does not, if it is that version."""
    if (
        control is None
        or control.code is None
        or (control.error and control.error.kind == "unusable")
    ):
        return primary.code
    return control.code | (primary.code or {})


def is_real_read(call: Call, policy: Policy) -> bool:
    """Whether it is a read or a load that ran to its end."""
    if call.source != "live" or call.handoff or call.outcome in ("unfinished", "invalid"):
        return False
    config = policy.tools.get(policy.tool_name(call.tool))
    return agreed_kind(call.kind, config.kind if config else None) != "write" and not call.saves


@dataclass
class ChangedReads:
    """What one request showed of the reads whose code differs."""

    candidate: list[Finding] = field(default_factory=list)
    control: list[Finding] = field(default_factory=list)
    tested: set[str] = field(default_factory=set)
    volatile: set[str] = field(default_factory=set)  # a part of the result differs every time


def changed_reads(
    primary: Run, candidate: Run, control: Run | None, policy: Policy
) -> ChangedReads:
    """The side that differs from both others gets the finding, so noise falls on both alike."""
    seen, old = ChangedReads(), primary_code(primary, control)
    if old is None or candidate.code in (None, old):
        return seen
    changed = changed_tools(code_of(old, policy), code_of(candidate.code, policy))
    taped = dict(_calls_of(primary, changed, policy))
    beside = dict(_calls_of(control, changed, policy)) if control else {}
    # The primary's writes have changed the world since it read. A control's have not.
    may_have_moved = control is not None or (candidate.tainted and primary.mode == "live")
    for key, call in _calls_of(candidate, changed, policy):
        if not is_real_read(call, policy) or call.kind == "state":
            continue
        name, before, other = key[0], taped.get(key), beside.get(key)
        other = other if other and is_real_read(other, policy) else None
        if call.delegated:  # a sub-agent, whose own turns and calls are compared
            seen.tested.add(name)
        elif before and other and not (call.omitted or before.omitted or other.omitted):
            _weigh(name, before, call, other, seen)
        elif (only := other or before) and not (call.omitted or only.omitted):
            ours, theirs = _leaves(call), _leaves(only)
            if ours == theirs and call.outcome == "ok":
                seen.tested.add(name)
            elif ours != theirs and not may_have_moved:
                seen.tested.add(name)
                place = next(at for at in ours | theirs if _at(ours, at) != _at(theirs, at))
                seen.candidate.append(_finding(name, call, only, place))
    seen.candidate, seen.control = distinct(seen.candidate), distinct(seen.control)
    return seen


def reads_have_moved(tape: Run, run: Run, tools: set[str], policy: Policy) -> bool:
    """Whether one of these tools gave the run something other than it gave the primary."""
    taped = dict(_calls_of(tape, tools, policy))
    return any(
        key in taped and not call.delegated and _leaves(call) != _leaves(taped[key])
        for key, call in _calls_of(run, tools, policy)
    )


def _calls_of(
    run: Run, tools: set[str], policy: Policy
) -> Iterator[tuple[tuple[str, Hashable, int], Call]]:
    """Each under its tool, its arguments, and how many like it came before."""
    earlier: Counter[Hashable] = Counter()
    for call in run.calls:
        if not call.handoff and (name := policy.tool_name(call.tool)) in tools:
            with contextlib.suppress(RecordError):
                key = name, normalise(call.arguments, None)
                earlier[key] += 1
                yield (*key, earlier[key]), call


def _weigh(name: str, before: Call, call: Call, other: Call, seen: ChangedReads) -> None:
    taped, ours, theirs = _leaves(before), _leaves(call), _leaves(other)
    places = [*(ours | theirs)]
    differing = [at for at in places if _at(ours, at) != _at(theirs, at)]
    odd = [at for at in differing if _is_odd(_at(ours, at), _at(theirs, at), _at(taped, at))]
    noise = [at for at in differing if _is_odd(_at(theirs, at), _at(ours, at), _at(taped, at))]
    seen.candidate += [_finding(name, call, other, at) for at in odd[:1]]
    seen.control += [_finding(name, other, call, at) for at in noise[:1]]
    if len(differing) > len(odd):
        seen.volatile.add(name)
    # An outage on both sides tests nothing, nor does a result of which no part holds still.
    if odd or (call.outcome == "ok" and len(places) - len(differing) > 1):
        seen.tested.add(name)


def _is_odd(value: Json, one: Json, other: Json) -> bool:
    if one == other:
        return True
    if _type(one) is _type(other) is not _type(value):
        return True
    if value != other and all(_type(each) is float for each in (value, one, other)):
        low, high = sorted((abs(one), abs(other)))
        return bool(low and not low / _FAR <= abs(value) <= high * _FAR)
    return False


def _type(value: Json) -> type:
    return float if type(value) is int else type(value)


def _at(leaves: Leaves, place: tuple[str | int, ...]) -> Json:
    return leaves.get(place, _ABSENT)


def _leaves(call: Call) -> Leaves:
    """The outcome first, then each value of the result. Times and random ids are left out."""
    raised = call.raised and call.raised.type.rpartition(":")[2]
    leaves: Leaves = {(): f"raised {raised}" if raised else call.outcome}
    pending: list[tuple[tuple[str | int, ...], Json]] = [(("$",), call.result)]
    while pending:
        place, value = pending.pop()
        if isinstance(value, str):
            value = _parts_of(value)
        if value and isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            pending += reversed([((*place, key), item) for key, item in items])
        else:
            leaves[place] = value
    return leaves


def _parts_of(text: str) -> Json:
    """So that one part which varies does not hide the rest."""
    if text[:1] in ("{", "["):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    words = STAMP.sub("…", text).split()
    return words if words[1:] else "".join(words)


def _finding(name: str, call: Call, other: Call, place: tuple[str | int, ...]) -> Finding:
    ours, theirs = (_at(_leaves(each), place) for each in (call, other))
    if not place:
        detail = f"{ours}, in place of {theirs}"
        title = "the changed code of {} has another outcome"
        return about_tool("read_outcome", title, name, write=False, detail=detail)
    path = ".".join(map(str, place[1:])) or "the result"
    shown = ("nothing" if each is _ABSENT else json.dumps(each)[:100] for each in (ours, theirs))
    title = "the changed code of {} gives another result"
    detail = "{}: {}, in place of {}".format(path[:100], *shown)
    finding = about_tool("read_result", title, name, write=False, detail=detail)
    # Its detail is then redacted if the field is a secret's.
    finding.path = ".".join(step for step in place[1:6] if isinstance(step, str))[:100] or None
    return finding
