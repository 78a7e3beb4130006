"""Calls on an entry's stand-ins, such as a bot's `message.reply(text)`.

A live process makes them on the real objects, where nothing records them. So the candidate's are
compared with the control's, and without a control they hold the pass.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from diffing.comparing._changed_code import STAMP
from diffing.comparing._findings import Finding, about_tool, label
from diffing.comparing._values import as_time, is_class_name, values_in
from shadow_core.arguments import Path
from shadow_core.record import Json
from shadow_core.run import Run

UNSEEN = "stand_in_unseen"
COMPARED = ("stand_in_changed", "stand_in_more", "stand_in_fewer")

_A_STAND_IN = "<StandIn>"
_MOST_METHODS = 12
_MOST_QUOTED = 300  # characters
_WORD = re.compile(r"[\u3040-\u9fff]|-?\d+(?:\.\d+)?|[^\W\d_]+")
_LEAST_LOSS = 0.3  # of the answer's words, that the other side sends and this one does not

_Values = list[tuple[Path, str]]  # one call's


class _Side:
    def __init__(self, run: Run, primary: Run) -> None:
        self.run, self._primary = run, primary
        self.calls: dict[str, list[_Values]] = defaultdict(list)
        for call in run.stand_in_calls or ():
            values = [(path, self._steady(value)) for path, value, _ in values_in(call.arguments)]
            self.calls[call.tool].append(sorted(values, key=repr))
        self.path = [(call.tool, call.outcome) for call in run.calls]
        self.said = [(turn.text, [each.arguments for each in turn.asked]) for turn in run.turns]

    @cached_property
    def compared(self) -> set[str]:
        """What the run made or was given, and the rest of the diff accounts for."""
        calls = [[call.arguments, call.result] for call in self.run.calls]
        parts = [self.run.answer, self.run.told, calls]
        return {self._steady(value) for _, value, _ in values_in(parts)}

    @cached_property
    def _known(self) -> str:
        """Ids that this run did not make up: the entry's own, and those of the primary's tools."""
        given = [call.result for call in self.run.stand_in_calls or ()]
        return repr([given, [call.result for call in self._primary.calls]])

    def _steady(self, value: Json) -> str:
        """Without the times and random ids that no two runs share."""

        def steady(stamp: re.Match[str]) -> str:
            return stamp[0] if ":" not in stamp[0] and stamp[0] in self._known else "…"

        return "…" if isinstance(value, float) and as_time(value) else STAMP.sub(steady, str(value))

    def words(self, method: str) -> set[tuple[Path, str]]:
        values = (each for call in self.calls[method] for each in call)
        return {(path, word) for path, text in values for word in _words(text)}

    def share_sent(self, method: str) -> float:
        """Of the words of its answer."""
        answer = _words(self.run.answer or "")
        return len(answer & {word for _, word in self.words(method)}) / max(len(answer), 1)


def stand_in_findings(
    primary: Run, candidate: Run, control: Run | None
) -> tuple[list[Finding], list[Finding]]:
    """The candidate's and the control's. A run that failed did not get as far as its calls."""
    runs = [primary, candidate, *([control] if control else [])]
    if candidate.error or all(run.stand_in_calls is None for run in runs):
        return [], []
    usual, ours = _Side(primary, primary), _Side(candidate, primary)
    theirs = _Side(control, primary) if control else None
    if primary.stand_in_calls is not None:  # in a backtest, a replay takes the primary's place
        found = [*_departures(ours, usual)], [*_departures(theirs, usual)] if theirs else []
        return found[0] + _unrecorded(ours, usual), found[1]
    if theirs is None or any(run.stand_in_calls is None for run in runs[1:]):
        # Another build that makes no call may have dropped the primary's.
        if candidate.stand_in_calls == [] and _is_one_build(ours, usual):
            return [], []
        return [_unseen("there is no control that records its calls")], []
    found = _between_shadows(usual, ours, theirs)
    return found[0] + _unrecorded(ours, theirs), found[1]


def _between_shadows(
    usual: _Side, ours: _Side, theirs: _Side
) -> tuple[list[Finding], list[Finding]]:
    if (ours.path, ours.said, ours.compared) == (theirs.path, theirs.said, theirs.compared):
        return [*_departures(ours, theirs)], []
    # Chance may have led either side elsewhere, so a difference goes to the side that has strayed.
    if ours.path != theirs.path:
        strayed = ours.path != usual.path, theirs.path != usual.path
    else:
        is_the_controls = ours.said == usual.said != theirs.said
        strayed = not is_the_controls, is_the_controls
    return [*_departures(ours, theirs, strayed[0])], [*_departures(theirs, ours, strayed[1])]


def _departures(side: _Side, other: _Side, has_strayed: bool = True) -> Iterator[Finding]:
    """More, fewer and a lost answer need no one to blame: by chance they fall on both alike."""
    methods = [m for m in sorted({*side.calls, *other.calls}) if side.calls[m] != other.calls[m]]
    for method in methods[:_MOST_METHODS]:
        ours, theirs = len(side.calls[method]), len(other.calls[method])
        if ours != theirs:
            how = "more" if ours > theirs else "fewer"
            yield _finding(how, f"{how} calls of {{}}", method, f"{ours} against {theirs}")
        if not (ours and theirs):
            continue
        why = _other_content(side, other, method) if has_strayed else None
        if not why and side.share_sent(method) < other.share_sent(method) - _LEAST_LOSS:
            why = "it sends less of its answer"
        if why:
            found = _finding("changed", "{} is given something else", method, why)
            yield _quoting(found, method, side.calls[method], other.calls[method])


def _quoting(finding: Finding, method: str, ours: list[_Values], theirs: list[_Values]) -> Finding:
    """Only a whole argument of a single call, since redaction cannot recognise half a secret."""
    if ours[1:] or theirs[1:]:
        return finding
    new, old = dict(ours[0]), dict(theirs[0])
    for path in new | old:
        texts = old.get(path), new.get(path)
        if len(path) == 1 and texts[0] != texts[1]:
            quoted = " became ".join(map(_quoted, texts))
            # The detail is then redacted if the method's or the argument's name is a secret's.
            where = f"{label(method)}.{label(str(path[0]))}"
            return replace(finding, path=where, detail=f"{finding.detail}: {quoted}")
    return finding


def _quoted(text: str | None) -> str:
    if text is None:
        return "nothing"
    return f"“{text}”" if len(text) <= _MOST_QUOTED else f"a text of {len(text)} characters"


def _other_content(side: _Side, other: _Side, method: str) -> str | None:
    new, lost = _own_words(side, other, method), _own_words(other, side, method)
    if new or lost:
        return f"words lost {len(lost)}, new {len(new)}"
    is_paired = len(side.calls[method]) == len(other.calls[method])
    return "the same words, in another form" * (is_paired and side.compared == other.compared)


def _own_words(side: _Side, other: _Side, method: str) -> set[str]:
    """Those that only this side sends, and that no difference in the rest of its run explains."""
    source = "\n".join(side.compared - other.compared).casefold()
    whole = _words(source)
    words = {word for _, word in side.words(method) - other.words(method)} - whole
    # A long or streamed answer may be cut in the middle of a word.
    return {word for word in words if not (word.isalpha() and word in source)}


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _finding(how: str, title: str, method: str, detail: str) -> Finding:
    return about_tool(f"stand_in_{how}", title, method, write=False, detail=detail)


def _unrecorded(side: _Side, other: _Side) -> list[Finding]:
    """Of such a value only its class is known, so other code may have filled it otherwise."""
    for method, calls in () if _is_one_build(side, other) else side.calls.items():
        for text in (text for call in calls for _, text in call):
            if is_class_name(text) and text != _A_STAND_IN:
                return [_unseen(f"{label(method)} is given a {text}, which cannot be recorded")]
    return []


def _is_one_build(side: _Side, other: _Side) -> bool:
    return "" != side.run.build == other.run.build


def _unseen(why: str) -> Finding:
    title = "what an entry does with a library's object is not compared"
    return Finding(UNSEEN, title, UNSEEN, detail=why)
