"""From runs to the changes between two versions, and from those to words."""

import re
from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import replace

from shadow_core.changes import (
    Change,
    Counterpart,
    changes_between,
    description_of,
    likeness,
    same_change,
)
from shadow_core.model_requests import Setup, as_text, tool_name
from shadow_core.redact import REDACTED, Redactor
from shadow_core.run import Run
from shadow_core.wire.shapes import loads
from shadowlane.verdict.causes import ShownChange, Sighting, WhatChanged

MAX_SHOWN = 200
MAX_TEXT = 1000
_MAX_SETUPS = 30  # of one run
_MAX_QUOTE = 160
_SAME_AGENT = 0.4
_SAME_STEP = 0.8
_STAMP = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|\b\d\d:\d\d:\d\d[\d.]*|\b1\d{9}[\d.]*"
    r"|[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
)
_FIGURE = re.compile(r"\w*\d\w*")


def setups_of(run: Run | None) -> list[Setup]:
    return run.requests.setups[:_MAX_SETUPS] if run and run.requests else []


def counterparts(primary: Run, candidate: Run, known: Set[str] = frozenset()) -> list[Counterpart]:
    """A step that only the candidate took has none. `known` are digests of the primary's setups."""
    old, new = setups_of(primary), setups_of(candidate)
    scores = {(j, i): likeness(o, n) for j, n in enumerate(new) for i, o in enumerate(old)}
    paired: dict[int, int] = {}
    for j, i in sorted(scores, key=lambda each: (-scores[each], abs(each[0] - each[1]))):
        if scores[j, i] >= _SAME_AGENT and j not in paired and i not in paired.values():
            paired[j] = i
    for j, (ours, theirs) in enumerate(zip(old, new, strict=False)):  # a prompt written anew
        has_same_tools = {*map(tool_name, ours.tools)} == {*map(tool_name, theirs.tools)}
        if j not in paired and j not in paired.values() and (j == 0 or has_same_tools):
            paired[j] = j
    for j in sorted({*range(len(new))} - paired.keys()):  # one more turn of the same agent
        like = max(paired, key=lambda k: likeness(new[k], new[j]), default=None)
        if like is not None and likeness(new[like], new[j]) >= _SAME_STEP:
            paired[j] = paired[like]
    known = {*known, *(each.digest for each in old)}
    return [
        Counterpart(each, old[paired[j]] if j in paired and each.digest not in known else None)
        for j, each in enumerate(new)
    ]


def changes_in(pairs: Iterable[Counterpart]) -> dict[Change, Counterpart]:
    return {
        change: pair
        for pair in pairs
        if pair.primary
        for change in changes_between(pair.primary, pair.candidate)
    }


def is_volatile(change: Change, of_control: Sequence[Change]) -> bool:
    """Such as the time in a prompt, which differs in every replay of any version."""
    if change.part == "model":
        return change in of_control
    if _STAMP.sub("", change.before or "\0") == _STAMP.sub("", change.after or "\0"):
        return True
    twin = same_change(change, of_control)
    return bool(twin and _FIGURE.sub("", twin.after or "") == _FIGURE.sub("", change.after or ""))


class ChangeList:
    """Numbers the changes of many requests. A line with each user's name in it is one change."""

    def __init__(self) -> None:
        self._firsts: list[Change] = []
        self._numbers: dict[Change, int] = {}

    def number(self, changes: Sequence[Change]) -> list[int]:
        """`changes` are of one request, so no two of them are the same change."""
        taken = {self._numbers[each] for each in changes if each in self._numbers}
        free = [each for n, each in enumerate(self._firsts[:MAX_SHOWN]) if n not in taken]
        for change in changes:
            if change in self._numbers:
                continue
            if first := same_change(change, free):
                free.remove(first)
                self._numbers[change] = self._numbers[first]
            else:
                self._numbers[change] = len(self._firsts)
                self._firsts.append(change)
        return [self._numbers[each] for each in changes]


def shown(changes: dict[Change, Counterpart], redactor: Redactor) -> list[ShownChange]:
    prompts: dict[str, str] = {}

    def clean(change: Change, text: str | None, setup: Setup | None) -> str | None:
        if text is None:
            return None
        names = change.name.split(".")  # a nested parameter is named with its parent
        if change.part == "parameter" and any(map(redactor.is_secret_field, names)):
            return REDACTED
        if change.part in ("parameter", "tool"):
            return as_text(redactor.value(loads(text)))
        alone = redactor.text(text)
        if change.part == "line" and setup and (whole := setup.system):
            # A secret may span lines, and is then only found in the whole prompt.
            if whole not in prompts:
                prompts[whole] = redactor.without_cut().text(whole)
            return alone if alone in prompts[whole] else REDACTED
        return alone

    found = []
    for change, pair in changes.items():
        before = clean(change, change.before, pair.primary)
        after = clean(change, change.after, pair.candidate)
        safe = replace(change, name=redactor.text(change.name)[:200], before=before, after=after)
        short = replace(safe, before=_cut(before, MAX_TEXT), after=_cut(after, MAX_TEXT))
        found.append(ShownChange(short, _words(safe)))
    return found


def _cut(text: str | None, most: int = _MAX_QUOTE) -> str | None:
    return text[:most] + "…" if text and len(text) > most else text


def _words(change: Change) -> str:
    before, after, name = _cut(change.before), _cut(change.after), change.name
    if change.part == "line":
        if before and after:
            return f"the line '{after}' (was '{before}')"
        return f"the line '{after}'" if after else f"the removal of the line '{before}'"
    if change.part != "tool":
        what = name or f"the {change.part}"
        return f"{what} {after or 'unset'} (was {before or 'unset'})"
    if not (before and after):
        return f"the {'new' if after else 'removed'} tool {name}"
    old, new = (description_of(loads(each or "")) for each in (change.before, change.after))
    if old == new:
        return f"the changed schema of the tool {name}"
    return f"the tool {name}, redescribed as '{_cut(str(new or ''))}'"


def variant_of(primary: Run, candidate: Run) -> Hashable:
    """Two comparisons with the same one show the same changes."""
    return tuple(frozenset(each.digest for each in setups_of(run)) for run in (primary, candidate))


def sighting_of(primary: Run, candidate: Run, control: Run | None, redactor: Redactor) -> Sighting:
    usable = control if control and not control.error else None
    noise = [*changes_in(counterparts(primary, usable))] if usable else []
    pairs = counterparts(primary, candidate, {each.digest for each in setups_of(usable)})
    changes = [each for each in changes_in(pairs).items() if not is_volatile(each[0], noise)]
    too_large = any(e.primary and (e.primary.omitted or e.candidate.omitted) for e in pairs)
    left_out = max(0, len(changes) - MAX_SHOWN)
    return Sighting(shown(dict(changes[:MAX_SHOWN]), redactor), left_out, too_large)


def what_changed(sightings: Sequence[Sighting]) -> WhatChanged:
    numbers = ChangeList()
    firsts: dict[int, ShownChange] = {}
    for sighting in sightings:
        found = numbers.number([each.change for each in sighting.changes])
        for number, each in zip(found, sighting.changes, strict=True):
            firsts.setdefault(number, each)
    note = ""
    if len(firsts) > MAX_SHOWN or any(each.left_out for each in sightings):
        note = f"Only the first {MAX_SHOWN} changes are listed."
    elif any(each.too_large for each in sightings):
        note = "A prompt and its tools were past max_model_bytes, and could not be compared."
    elif sightings and not firsts:
        note = "The model, parameters, system prompt and tools are the primary's."
    return WhatChanged([*firsts.values()][:MAX_SHOWN], note)


class Sightings:
    """Gathers what changed in memory, for a backtest."""

    def __init__(self, redactor: Redactor, most: int = 50) -> None:
        self._redactor, self._most = redactor, most
        self._seen: dict[Hashable, Sighting] = {}

    def add(self, primary: Run, candidate: Run, control: Run | None) -> None:
        if len(self._seen) >= self._most or not (primary.requests and candidate.requests):
            return
        if (variant := variant_of(primary, candidate)) not in self._seen:
            self._seen[variant] = sighting_of(primary, candidate, control, self._redactor)

    def result(self) -> WhatChanged:
        return what_changed([*self._seen.values()])
