"""What a person should do about a verdict. The reason says why."""

import shlex
from collections.abc import Sequence

from diffing.comparing._stand_in_calls import COMPARED as ON_STAND_INS, UNSEEN
from diffing.gate._verdict import Check, ReviewItem, TrafficStatus

MEND = "Mend this first, since more conversations alone will not give a pass"
SHIP = "Go ahead with the rollout"
_DECLARE = "make them in a function under `@dryrun.write(omit=...)` that omits the object"


def after_fail(check: Check, items: Sequence[ReviewItem], status: TrafficStatus) -> str:
    step = f"Do not ship {status.candidate or 'the candidate'}. Fix it, or "
    if item := next((item for item in items if item.key == check.finding), None):
        return f"{step}{_accept(item, status)} if this is meant"
    return f"{step}raise the limit on {check.name} if this is meant"


def review(item: ReviewItem, status: TrafficStatus) -> str:
    if item.kind == "skipped":
        return f"Remove the cause, or {_accept(item, status)} to judge without them"
    if item.key == UNSEEN:
        return (
            "Calls on such an object are compared only with a control's, and only by their plain "
            f"data. Add a control if there is none, or {_DECLARE} and {_accept(item, status)}"
        )
    if item.key.partition(":")[0] in ON_STAND_INS:
        return (
            f"Read the examples of {item.key}, then fix the candidate or {_accept(item, status)}. "
            f"To compare such calls with the primary's, {_DECLARE}"
        )
    read = f"Read the examples of {item.key}" if item.examples else f"Look into {item.key}"
    # The control shows lost history too, so the candidate's change is not its cause.
    mend = "mend the set-up of every version" if item.kind == "history" else "fix the candidate"
    return f"{read}, then {mend} or {_accept(item, status)}"


def work_through(first: ReviewItem, items: Sequence[ReviewItem], status: TrafficStatus) -> str:
    if len(items) == 1:
        return first.action
    where = "`shadowlane review` lists" if status.is_live else "The review lists"
    return f"{first.action.removesuffix('.')}. {where} all {len(items):,} things that wait for you"


def gather(needed: int | None, status: TrafficStatus) -> str:
    step = "Keep the traffic coming" if status.is_live else "Compare more runs"
    return f"{step}: a verdict takes about {needed:,} more conversations" if needed else step


def _accept(item: ReviewItem, status: TrafficStatus) -> str:
    """The hub notes what an accept covers. Without one, the option itself must say so."""
    if status.is_live:
        return f"run `shadowlane accept {shlex.quote(item.key)}`"
    return f"add `--accept {shlex.quote(item.accept)}`"
