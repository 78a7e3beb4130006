"""The same write, in a later or an earlier request than the primary's."""

from collections.abc import Iterator
from dataclasses import replace

from diffing.comparing._align import Aligned, align
from diffing.comparing._calls import diffed_calls, tools_of
from diffing.comparing._findings import Finding, about_tool
from shadow_core.config.policy import Policy
from shadow_core.follow_ups import FOLLOW_UP_PROBLEMS, follow_up_of, seems_to_ask
from shadow_core.run import Run

EARLIER = "{} is made at once, where the primary asks first"
UNREACHED = "unreached_effect"
UNASKED = "unasked"  # a size, so that to accept a candidate that asks does not cover this


def later_findings(rows: list[Aligned], shadow: Run) -> Iterator[Finding]:
    """Asking first is often the point of a change, so it holds a pass and does not fail."""
    answers = [shadow.answer, *(each.answer for each in shadow.follow_ups)]
    for row in rows if shadow.follow_ups else ():
        ours, theirs = row.primary, row.shadow
        if not (ours and theirs and ours.effect and theirs.effect):
            continue
        if number := follow_up_of(shadow, theirs.index):
            title = "{} is made only after a simulated reply, where the primary makes it at once"
            detail = f"{theirs.place}, in follow-up {number}"
            finding = about_tool("later_effect", title, ours.tool.name, write=True, detail=detail)
            finding.sizes = {} if seems_to_ask(answers[number - 1]) else {UNASKED: 1.0}
            yield finding


def earlier_writes(rows: list[Aligned], primary: Run, shadow: Run, policy: Policy) -> set[int]:
    """The rows of extra writes that the primary's version makes too, once it is told yes.

    With other arguments, a write is not the same one, and stays an extra write.
    """
    if (continued := primary.continued) is None:
        return set()
    extra = {
        id(row.shadow): (place, row.shadow)
        for place, row in enumerate(rows)
        if row.shadow and row.shadow.effect and not row.primary
        if not follow_up_of(shadow, row.shadow.index)
    }
    calls = diffed_calls(continued, tools_of([continued, shadow], policy), policy)
    later = [call for call in calls if call.effect and follow_up_of(continued, call.index)]
    pairs = align(later, [call for _, call in extra.values()])
    return {extra[id(e.shadow)][0] for e in pairs if e.primary and e.shadow and not e.changes}


def earlier_finding(row: Aligned) -> Finding:
    assert row.shadow
    name, place = row.shadow.tool.name, row.shadow.place
    return about_tool(
        "earlier_effect", EARLIER, name, check="extra_effects", write=True, detail=place
    )


def after_follow_ups(finding: Finding, shadow: Run) -> Finding:
    """Tells of a missing write whether it was waited for.

    Where the shadow asked and could not be answered, nobody saw whether it would write. That holds
    a pass and does not fail. A follow-up that it crashed in was its chance.
    """
    if finding.kind != "missing_effect" or not shadow.follow_ups:
        return finding
    *answered, last = shadow.follow_ups
    problem = FOLLOW_UP_PROBLEMS.get(last.problem or "")
    why = f"no follow-up could reach it: {problem}" if problem else "no follow-up made it"
    finding = replace(finding, detail=f"{finding.detail}; {why}")
    answer = answered[-1].answer if answered else shadow.answer
    if last.problem in (None, "failed") or not seems_to_ask(answer):
        return finding
    title = f"`{finding.tool}` gives way to a question that no follow-up could answer"
    return replace(
        finding, key=f"{UNREACHED}:{finding.tool}", kind=UNREACHED, title=title, check=None
    )
