"""Tools that were renamed, merged or split, as one request's calls suggest.

A guess excuses nothing. The calls are compared through it, so a wrong amount still shows, and it
holds the pass until the config or a person confirms it.
"""

import hashlib
import json
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from diffing.comparing._calls import DiffedCall, as_other_calls
from diffing.comparing._findings import Finding, label
from shadow_core.arguments import normalise
from shadow_core.config.policy import Policy
from shadow_core.record import Json
from shadow_core.run import Run
from shadow_core.same_as import SameAs

RESHAPED = "reshaped"

_MAX_PAIRS = 2500
_NAME = re.compile(r"[\w.-]{1,64}")
_WORD = re.compile(r"[A-Za-z_-]{1,32}")  # so that no id or address gets into a config line
_SELECTORS = frozenset({"action", "op", "operation", "command", "kind", "type", "mode", "method"})


class Reshaped(NamedTuple):
    primary: list[DiffedCall]
    shadow: list[DiffedCall]
    findings: list[Finding]


@dataclass
class _Whole:
    """A call, and the calls of the other version that it seems to stand for."""

    call: DiffedCall
    parts: list[tuple[DiffedCall, dict[str, str]]] = field(default_factory=list)

    def unexplained(self) -> set[str]:
        return _values(self.call).keys() - {n for _, names in self.parts for n in names.values()}


def reshaped(
    primary: Run, ours: list[DiffedCall], shadow: Run, theirs: list[DiffedCall], policy: Policy
) -> Reshaped:
    """Both sides' calls, with each guess applied."""
    old, new = _only_in(primary, ours, shadow, theirs), _only_in(shadow, theirs, primary, ours)
    if not (old or new):
        return Reshaped(ours, theirs, [])
    wholes = _wholes(old, new) if len(old) * len(new) <= _MAX_PAIRS else []
    paired = {id(call) for whole in wholes for call in (whole.call, *(p for p, _ in whole.parts))}
    for only, own, others in ((old, ours, theirs), (new, theirs, ours)):
        done = {*map(_job, own)}
        left = [call for call in others if id(call) not in paired and _job(call) not in done]
        if len(only) * len(left) <= _MAX_PAIRS:
            wholes += _taken_over([call for call in only if id(call) not in paired], left, policy)
            paired |= {id(call) for whole in wholes for call in (whole.call, whole.parts[0][0])}
    findings, replaced = [], {}
    for whole in wholes:
        same_as = [*_entries(whole)]
        replaced[id(whole.call)] = as_other_calls(whole.call, same_as, policy)
        findings.append(_finding(whole.call, same_as))
    ours, theirs = (
        [part for call in calls for part in replaced.get(id(call), [call])]
        for calls in (ours, theirs)
    )
    return Reshaped(ours, theirs, findings)


def _only_in(
    run: Run, calls: list[DiffedCall], other: Run, others: list[DiffedCall]
) -> list[DiffedCall]:
    """The calls of tools that the other version does not have. Not using one is another matter."""
    lists = [(run.offered, other.offered), (run.code, other.code)]
    lacking = {name for own, theirs in lists if own and theirs for name in {*own} - {*theirs}}
    lacking -= {*other.offered}
    if other.code and run.code and other.code.keys() == run.code.keys():
        lacking -= other.code.keys()  # the same tools, of which another agent was offered others
    used = {call.tool.name for call in others}
    return [
        call
        for call in calls
        if call.call.tool in lacking and call.tool.name not in used and _can_be_mapped(call)
    ]


def _can_be_mapped(call: DiffedCall) -> bool:
    made = call.call
    if made.handoff or not isinstance(made.arguments, dict):
        return False
    return all(map(_NAME.fullmatch, (made.tool, *made.arguments)))


def _job(call: DiffedCall) -> Hashable:
    """What tells apart the uses of a tool that has several."""
    given = _values(call) if _can_be_mapped(call) else {}
    return call.tool.name, call.write, *(given.get(name) for name in sorted(_SELECTORS))


def _taken_over(calls: list[DiffedCall], left: list[DiffedCall], policy: Policy) -> list[_Whole]:
    """Calls that do one job of a tool with several, which both versions may still have."""
    wholes, left = [], [*filter(_can_be_mapped, left)]
    for call in calls:
        fitting = [other for other in left if _does_job_of(call, other, policy)]
        if fitting:
            part = max(fitting, key=lambda other: _likeness(other, call))
            left = [other for other in left if other is not part]
            wholes.append(_Whole(call, [(part, _names(part, call))]))
    return wholes


def _does_job_of(call: DiffedCall, other: DiffedCall, policy: Policy) -> bool:
    """A shared id is not enough, or any new tool would stand for the one that it displaces."""
    if call.write != other.write:
        return False
    if (config := policy.tools.get(other.tool.name)) and config.sql:
        verb = _first_word(other.call.arguments.get(config.sql))
        return bool(verb) and verb in map(_first_word, call.call.arguments.values())
    selected = " ".join(_selectors(other, call, _names(other, call)).values())
    return bool(_words(selected) & _words(call.call.tool) and _likeness(other, call))


def _first_word(value: Json) -> list[str]:
    return value[:100].lower().split()[:1] if isinstance(value, str) else []


def _wholes(old: list[DiffedCall], new: list[DiffedCall]) -> list[_Whole]:
    likeness = {
        (i, j): score
        for i, ours in enumerate(old)
        for j, theirs in enumerate(new)
        if ours.write == theirs.write and (score := _likeness(ours, theirs))
    }
    old_left, new_left = dict(enumerate(old)), dict(enumerate(new))
    pairs = [
        (old_left.pop(i), new_left.pop(j))
        for i, j in sorted(likeness, key=likeness.__getitem__, reverse=True)
        if i in old_left and j in new_left
    ]
    wholes = []
    for ours, theirs in pairs:
        merged, split = _grown(theirs, ours, old_left), _grown(ours, theirs, new_left)
        whole, left = (split, new_left) if split.parts[1:] else (merged, old_left)
        for index in [i for i, call in left.items() if any(call is p for p, _ in whole.parts)]:
            del left[index]
        wholes.append(whole)
    return wholes


def _grown(call: DiffedCall, first: DiffedCall, unpaired: dict[int, DiffedCall]) -> _Whole:
    """Another call is a part only if it explains an argument. Otherwise it is just missing."""
    whole = _Whole(call, [(first, _names(first, call))])
    for other in unpaired.values():
        is_new = all(other.tool.name != part.tool.name for part, _ in whole.parts)
        if is_new and other.write == call.write:
            names = _names(other, call)
            if whole.unexplained() & {*names.values()}:
                whole.parts.append((other, names))
    whole.parts.sort(key=lambda part: part[0].index)
    return whole


def _values(call: DiffedCall) -> dict[str, Hashable]:
    given = call.call.arguments.items()
    return {name: normalise([value]) for name, value in given if value is not None}


def _names(part: DiffedCall, whole: DiffedCall) -> dict[str, str]:
    """The whole's name for each of the part's arguments: the same, or else that of its value."""
    theirs, own = _values(part), _values(whole)
    names = {name: name for name in theirs if name in own}
    for name, value in theirs.items():
        free = [n for n in own if own[n] == value and n not in names.values()]
        if name not in names and free:
            names[name] = max(free, key=lambda each: len(_words(each) & _words(name)))
    return names


def _likeness(ours: DiffedCall, theirs: DiffedCall) -> float:
    """Zero if they have nothing in common. Words in the names only break ties."""
    a, b, names = _values(ours), _values(theirs), _names(ours, theirs)
    score = sum(a[name] == b[other] for name, other in names.items()) + (a.keys() == b.keys()) / 2
    return score and score + min(len(_said(ours, theirs) & _said(theirs, ours)), 4) / 10


def _said(call: DiffedCall, other: DiffedCall) -> set[str]:
    return _words(" ".join([call.call.tool, *_selectors(call, other, {}).values()]))


def _words(name: str) -> set[str]:
    return {word.lower()[:5] for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}


def _selectors(call: DiffedCall, other: DiffedCall, matched: dict[str, str]) -> dict[str, Json]:
    """Arguments such as `action="cancel"`, which say what the other tool's name says."""
    return {
        name: value
        for name, value in call.call.arguments.items()
        if name not in matched and isinstance(value, str) and _WORD.fullmatch(value)
        if name in _SELECTORS or _words(value) & _words(other.call.tool)
    }


def _entries(whole: _Whole) -> Iterator[SameAs]:
    own = _values(whole.call)
    for part, names in whole.parts:
        if whole.parts[1:]:
            yield SameAs(part.tool.name, arguments=names)
            continue
        when = _selectors(whole.call, part, {v: k for k, v in names.items()})
        adds = _selectors(part, whole.call, names)
        ours, theirs = whole.unexplained() - when.keys(), _values(part).keys() - {*names, *adds}
        if len(ours) == len(theirs) == 1:  # renamed, and with another value
            names = names | {theirs.pop(): ours.pop()}
        renamed = {name: mine for name, mine in names.items() if name != mine and mine in own}
        yield SameAs(part.tool.name, when, renamed, adds)


def _finding(call: DiffedCall, same_as: list[SameAs]) -> Finding:
    """Its `remedy` is the guess, as JSON. Each guess has a key of its own."""
    entries = [{key: value for key, value in e.to_dict().items() if value} for e in same_as]
    guess = json.dumps({"tool": call.tool.name, "same_as": entries}, sort_keys=True)
    tool, others = label(call.tool.name), " and ".join(f"`{label(e.tool)}`" for e in same_as)
    key = f"{RESHAPED}:{tool}:{hashlib.sha256(guess.encode()).hexdigest()[:8]}"
    title = f"`{tool}` seems to stand for {others}"
    return Finding(key, title, RESHAPED, tool, write=call.write, remedy=guess, detail=call.place)


def read_guess(finding: Finding) -> tuple[str, list[dict[str, Json]]]:
    guess = json.loads(finding.remedy or "{}")
    return guess["tool"], guess["same_as"]


def reshaped_writes(findings: list[Finding]) -> set[str]:
    """The write tools that a run has used, under one version's name or the other's."""
    guesses = [read_guess(f) for f in findings if f.kind == RESHAPED and f.write]
    return {label(name) for tool, each in guesses for name in (tool, *(e["tool"] for e in each))}
