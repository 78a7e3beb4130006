"""A value that both shadows change, and one of them much further.

Findings are counted by key, so a field in which the control always differs a little would excuse
any difference in it. The rule treats both sides alike, so noise still cancels.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from diffing.comparing._calls import DiffedCall
from diffing.comparing._findings import Finding, distinct, field_path, label, size_of_change
from diffing.comparing._free_text import facts_in, quoted_facts
from diffing.comparing._values import as_number, as_time, is_generated, is_prose, values_in
from shadow_core.arguments import Path
from shadow_core.record import Json
from shadow_core.run import Run

_TIMES = 10  # the other side's gap
_LEAST_SHARE = 0.25  # of a number
_LEAST_SECONDS = 3600
_LEAST_OVERLAP = 0.3  # of words, that the other side keeps beyond this one
_MAX_FIELDS = 12
_WORD = re.compile(r"[\u3040-\u9fff]|\w+")

Partners = Mapping[int, DiffedCall]  # a shadow's effects, by the index of the primary's call


class Reference:
    """The primary's run, which both shadows are measured from."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @cached_property
    def _facts(self) -> set[str]:
        seen = [[call.arguments, call.result] for call in self._run.calls]
        seen.append([self._run.answer, *(turn.text for turn in self._run.turns)])
        return {fact for _, value, _ in values_in(seen) for fact in facts_in(str(value))}

    def why_further(self, usual: Json, value: Json, other: Json) -> str | None:
        """How `value` is much further from `usual` than `other` is, if it is."""
        if usual in (value, other) or value == other:
            return None
        time, other_time = as_time(usual), as_time(other)
        if time is not None and other_time is not None:
            is_far = _is_far(time, as_time(value), other_time, _LEAST_SECONDS)
            return "another time altogether" if is_far else None
        number, other_number = as_number(usual), as_number(other)
        if number is not None and other_number is not None:
            is_far = _is_far(number, as_number(value), other_number, _LEAST_SHARE * abs(number))
            return f"{usual} became {as_number(value)}" if is_far else None
        if is_generated(usual) and is_generated(other):
            return None if is_generated(value) else "it is no longer a generated key"
        if not (is_prose(usual) and isinstance(value, str) and isinstance(other, str)):
            return None
        if (new := facts_in(value) - self._facts) and not facts_in(other) - self._facts:
            return f"it names what is nowhere in the primary's run: {quoted_facts(new)}"
        kept, others = _overlap(usual, value), _overlap(usual, other)
        if kept < min(others / 2, others - _LEAST_OVERLAP):
            return f"it shares {kept:.0%} of the primary's words, and the other side {others:.0%}"
        return None


def _is_far(usual: float, value: float | None, other: float, least: float) -> bool:
    return value is None or abs(value - usual) > max(least, _TIMES * abs(other - usual))


def _overlap(a: str, b: str) -> float:
    ours, theirs = (set(_WORD.findall(text.casefold())) for text in (a, b))
    return len(ours & theirs) / len(ours | theirs)


def further_findings(
    reference: Reference, primary: list[DiffedCall], ours: Partners, others: Partners
) -> list[Finding]:
    found = (
        finding
        for call in primary
        if call.effect and call.index in ours and call.index in others
        for finding in _in_call(reference, call, ours[call.index], others[call.index])
    )
    return distinct(list(found))[:_MAX_FIELDS]


def _in_call(reference: Reference, *calls: DiffedCall) -> Iterator[Finding]:
    if calls[0].call.arguments in (calls[1].call.arguments, calls[2].call.arguments):
        return
    usual, ours, others = map(_by_path, calls)
    for path, value in usual.items():
        if path not in ours or path not in others:
            continue
        if why := reference.why_further(value, ours[path], others[path]):
            detail = f"{calls[1].place}: {why}"
            finding = further_finding(label(calls[0].tool.name), field_path(path), detail)
            before, after = as_number(value), as_number(ours[path])
            if before is not None and after is not None:
                finding.sizes = size_of_change(before, after)
            yield finding


def further_finding(tool: str, path: str, detail: str) -> Finding:
    title = f"`{tool}`: `{path}` differs much further than it does by chance"
    return Finding(f"further:{tool}:{path}", title, "further", tool, path, None, True, None, detail)


def _by_path(call: DiffedCall) -> dict[Path, Json]:
    return {path: value for path, value, _ in values_in(call.call.arguments, call.tool.scope)}
