"""What a verdict rests on, and what Shadowlane could not see, in sentences."""

import math
from collections.abc import Iterator, Mapping

from diffing.comparing._findings import FindingTotal, label
from diffing.gate._accepts import Scope
from diffing.gate._checks import ALPHA
from diffing.gate._counts import USED, WRITTEN_BY_CANDIDATE
from diffing.gate._ratios import STALLED, UNIT, totals_of
from diffing.gate._unrecorded import KEYS_ONLY, OPAQUE, named_in
from diffing.gate._verdict import TrafficStatus, Verdict, percent
from shadow_core.config.policy import Policy

_MOST_NAMED = 12
_STALL_TO_NAME = 0.1  # seconds a request


def rests_on(
    verdict: Verdict, accepted: Mapping[str, Scope | None], status: TrafficStatus
) -> Iterator[str]:
    if verdict.conversations:
        writes = f", {n:,} of them with a write" if (n := _with_a_write(verdict)) else ""
        noise = "with a control to measure noise" if status.has_control else "with no control"
        yield f"Conversations counted: {verdict.conversations:,}{writes}, {noise}."
    yield from status.rests_on
    for key, scope in sorted(accepted.items()):
        if key in status.vouched:
            yield f"{key} needed no accept: {status.vouched[key].removesuffix('.')}."
            continue
        by, note = status.signatures.get(key, ("", ""))
        who = f" by {by}" if by else "" if status.is_live else " with --accept"
        bounds = scope.in_words() if scope else "at any size and rate"
        yield f"{key} was accepted{who} ({bounds})" + (f': "{note}".' if note else ".")


def unseen(
    verdict: Verdict,
    counts: Mapping[str, int],
    totals: Mapping[str, FindingTotal],
    status: TrafficStatus,
    policy: Policy,
) -> Iterator[str]:
    yield from status.unseen
    if not (worked := that_worked(verdict)):
        return
    rare = f"A change in under {_missable(worked)} of conversations"
    if 0 < (writes := _with_a_write(verdict)) < worked:
        rare += f", or {_missable(writes)} of those with a write,"
    is_noisy = any(total.control for total in totals.values())
    yield f"{rare} may not have shown itself{', and noise can hide a commoner one' * is_noisy}."
    tools = {label(policy.tool_name(name)) for name in status.write_tools}
    if idle := [tool for tool in tools if not counts.get(f"{WRITTEN_BY_CANDIDATE}|{tool}|")]:
        yield f"The candidate made no write with {_some(idle)}."
    new = [t for t in tools if not counts.get(f"{USED}|{t}|") and t not in idle]
    if new:
        yield f"The primary never used {_some(new)}, so its arguments were compared with nothing."
    for name, tool in sorted(policy.tools.items()):
        if label(name) in tools and tool.ignore:
            yield f"The config leaves out {_some(tool.ignore)} in the writes of {name}."
        if label(name) in tools and tool.free_text:
            yield f"The wording of {_some(tool.free_text)} in the writes of {name} is not compared."
    if opaque := [*named_in(counts, OPAQUE)]:
        yield f"Only the class of {_some(opaque)} could be recorded, so its value is not compared."
    if memories := [*named_in(counts, KEYS_ONLY)]:
        yield f"Saves to a framework's {_some(memories)} are compared by key, and not by content."
    if skipped := [f"{times:,} as {why}" for why, times in status.skipped.items() if times]:
        yield f"Requests were skipped: {_some(skipped)}."
    checks = {check.name: check for check in verdict.checks}
    if not checks["cost"].n:
        instead = ", so tokens stand in for it" if checks["tokens"].n else ""
        yield f"The cost is not known for both versions{instead}."
    if not checks["latency"].n:
        yield "The time that runs take is not known for both versions."
    elif latency := totals_of(counts, "latency"):
        stalled = counts.get(STALLED, 0) / UNIT / latency.requests
        if stalled >= _STALL_TO_NAME:
            yield (
                f"The candidate waited {stalled:.1f}s a request for a CPU. That is left out of its "
                "latency, and may hide a slowdown of that size."
            )


def that_worked(verdict: Verdict) -> int:
    """Conversations in which the primary or the candidate got through a request."""
    return next((c.n for c in verdict.checks if c.name == "errors"), verdict.conversations)


def _with_a_write(verdict: Verdict) -> int:
    return next((check.n for check in verdict.checks if check.name == "missing_effects"), 0)


def _missable(conversations: int) -> str:
    """The share at which that many conversations show no case of it one time in twenty."""
    return percent(-math.expm1(math.log(ALPHA) / conversations))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(sorted(names)[:_MOST_NAMED]) + more
