"""Where a version stands, from its shadow verdict, its rollout and what the primary has run since.

Every page, report and script gets its verdict through `settle`, so none contradicts another.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from diffing import Verdict
from shadow_store.status import Pair

ENDED = "these versions are no longer being shadowed"
NEXT_CANDIDATE = "Deploy the next candidate when you have one"


@dataclass(frozen=True)
class RolledOut:
    """How far the latest rollout of one build came."""

    state: Literal["under_way", "finished", "rolled_back", "handed_over"]
    detail: str  # its stage, or why it was rolled back


@dataclass(frozen=True)
class History:
    pair: Pair
    is_current: bool
    rollout: RolledOut | None = None
    primary: str | None = None  # the version that serves users now
    later: Sequence[Pair] = ()  # the pairs that were shadowed after this one
    is_left_by_handover: bool = False  # both sides run the version that has just shipped

    @property
    def has_shipped(self) -> bool:
        primaries = {self.primary, *(each.primary for each in self.later)}
        is_handed_over = self.rollout is not None and self.rollout.state == "handed_over"
        return is_handed_over or self.pair.candidate in primaries - {self.pair.primary}

    @property
    def was_shadowed_again(self) -> bool:
        return any(each.candidate == self.pair.candidate != each.primary for each in self.later)


def settle(verdict: Verdict, history: History) -> None:
    """Sets `standing` and the words around it. Only a rollback changes the verdict, to `fail`."""
    if not (found := _standing(verdict, history)):
        return
    verdict.standing, verdict.next_step, verdict.reason = found
    verdict.needed = None
    if verdict.standing == "rolled_back":
        verdict.verdict, verdict.held = "fail", False
    if verdict.verdict != "pass":
        waits_for = verdict.reason if history.is_current else ENDED
        verdict.waiting_for = [waits_for] if verdict.verdict == "wait" else []


def _standing(verdict: Verdict, history: History) -> tuple[str, str, str] | None:
    """The standing, the next step and the reason. None if the shadow verdict says all."""
    name, rollout = history.pair.candidate or "the candidate", history.rollout
    state = rollout and rollout.state
    is_primary = history.primary == history.pair.candidate
    if rollout and state == "rolled_back":
        why = f"{name} was rolled back: {rollout.detail}"
        if is_primary and (history.has_shipped or history.is_left_by_handover):
            return "rolled_back", f"The primary runs {name} all the same: deploy another", why
        if not history.is_current:
            return "rolled_back", f"Do not ship this build of {name}", why
        again = "run `shadowlane canary start --force` to try this build again"
        return "rolled_back", f"Do not ship {name}. Fix it, or {again}", why
    if history.is_left_by_handover:
        why = f"{name} has shipped, and the primary and the candidate both run it"
        return "shipped", NEXT_CANDIDATE, why
    if history.is_current and verdict.verdict == "fail":
        return None
    shadow = _in_shadow(verdict)
    if history.has_shipped and not history.was_shadowed_again:
        step = f"{name} is now the primary" if is_primary else f"{name} has been the primary"
        if history.pair.candidate == history.pair.primary and verdict.verdict == "wait":
            shadow = "it is on both sides of this pair"
        return (
            "shipped",
            NEXT_CANDIDATE if history.is_current else step,
            f"{name} shipped; {shadow}",
        )
    if verdict.verdict == "fail":
        return "failed", f"{name} failed", verdict.reason
    if history.was_shadowed_again:
        fate = "shipped on later evidence" if history.has_shipped else "was shadowed afresh"
        return "superseded", f"{name} {fate}", shadow
    if state == "finished":
        step = f"Deploy {name} as the primary, which then takes over from the canary"
        return "rolled_out", step, f"{name} has finished its rollout; {shadow}"
    # A rollout may need more shadow evidence, so a `wait` keeps its own step.
    if rollout and state == "under_way" and (verdict.verdict == "pass" or not history.is_current):
        step = f"{name} is being rolled out, at stage {rollout.detail}"
        return "rolling_out", f"{step}: follow it with `shadowlane canary status`", shadow
    if history.is_current:
        return None
    word = "passed" if verdict.waiting_for == [ENDED] else "ended"
    return word, f"{name} is no longer compared with {history.pair.primary}", shadow


def _in_shadow(verdict: Verdict) -> str:
    """An earlier pair's verdict is never `pass`, so that no script ships on it."""
    if verdict.verdict == "fail":
        return f"in shadow it failed: {verdict.reason}"
    if verdict.verdict == "pass":
        return verdict.reason
    if others := [reason for reason in verdict.waiting_for if reason != ENDED]:
        return f"its shadow runs alone give no pass: {others[0]}"
    return "in shadow it passed, with every check below its limit"
