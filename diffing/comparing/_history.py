"""Whether a replay began from the conversation that the primary began from."""

import difflib
from collections.abc import Iterator

from diffing.comparing._calls import DiffedCall
from diffing.comparing._findings import Finding, FindingTotal, label
from shadow_core.run import Run

KEY = "history:lost"
LIVE_READ = "history:live_read"
_MOST_LINES = 12
_MIN_COMPARISONS = 3  # comparisons, and the share of them below, before a pass is held back
_MIN_SHARE = 0.02


def skipped_writes(primary: list[DiffedCall], control: list[DiffedCall]) -> list[str]:
    """The tools with which the primary wrote unasked by its model, and the control did not."""
    by_code = {call.tool.name for call in primary if call.effect and call.call.turn is None}
    return sorted(by_code - {call.tool.name for call in control})


def history_finding(primary: Run, control: Run | None, skipped: list[str]) -> Finding | None:
    """The control is the primary's code, so only what it was given can change its first request."""
    ours, theirs = primary.opening, control.opening if control else None
    if ours is None or theirs is None or ours == theirs:
        return None
    if control and control.error and control.error.kind == "unusable":
        return None
    lines = []
    for how, a, a_end, b, b_end in difflib.SequenceMatcher(None, ours, theirs).get_opcodes():
        if how != "equal":
            lines += [f"only the primary's: {line}" for line in ours[a:a_end]]
            lines += [f"only the control's: {line}" for line in theirs[b:b_end]]
    more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    heading = "The control's first model request has other messages than the primary's."
    detail = "\n".join([heading, *lines[:_MOST_LINES], *more])
    if skipped and len(theirs) >= len(ours):  # no message is lost: one tells of another outcome
        cause = f"The primary's code called {label(skipped[0])}, and the control's did not."
        title = "replays skip a write that the primary's code made"
        return Finding(LIVE_READ, title, "history", detail=f"{cause}\n{detail}")
    return Finding(KEY, "history is not reaching the replay", "history", detail=detail)


def history_problems(key: str, total: FindingTotal, compared: int) -> Iterator[str]:
    if total.control < max(_MIN_COMPARISONS, _MIN_SHARE * compared):
        return
    shown = f" (comparison {total.examples[0]} shows how)" if total.examples else ""
    if key == LIVE_READ:
        yield (
            f"replays skip a write that the primary's code made: in {total.control:,} of "
            f"{compared:,} comparisons the control left it out{shown}, most likely since a hook or "
            "other code outside the tools reads live data, and finds the primary's write there; "
            f"put that read under @dryrun.read, so that the tape answers it, or accept {LIVE_READ}"
        )
    else:
        yield (
            f"history is not reaching the replay: in {total.control:,} of {compared:,} "
            "comparisons the control's first model request had other messages than the "
            f"primary's{shown}; declare the store with dryrun.state.store, give a declared load a "
            f"`merge`, take times and ids from dryrun.now and dryrun.uuid4, or accept {KEY}"
        )
