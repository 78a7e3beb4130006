"""Where a rollout's conversations are kept, and which of them its reasons and checks name."""

import re
from collections.abc import Iterable, Sequence

from shadowlane.canary.records import Assignment, CanaryCheck
from shadowlane.config import Link
from shadowlane.examples.records import Example, Exchange, example_id
from shadowlane.examples.store import Examples

DIGEST = re.compile(r"\b([0-9a-f]{24})\b")
_AS_IN = re.compile(r", as in conversations [0-9a-f]{24}(?:, [0-9a-f]{24})*")

_SIDES = ("candidate", "canary")  # in a read-only stage, and in a live one


def example_of(
    assignment: Assignment,
    side: str,
    version: str,
    exchange: Exchange,
    tags: Sequence[str],
    notes: Sequence[str] = (),
) -> Example:
    """One part of a conversation, to be kept with `extend`."""
    rollout, conversation = assignment.rollout, assignment.conversation
    return Example(
        example_id("canary", rollout, side, conversation),
        f"Canary of {version}" if side == "canary" else f"Read-only stage of {version}",
        [exchange],
        rollout,
        [*tags],
        [*notes],
        conversation,
        side,
        "/canary",
    )


def named_in(reason: str, checks: Iterable[CanaryCheck]) -> list[str]:
    """The digests of conversations."""
    return [*DIGEST.findall(reason), *(digest for check in checks for digest in check.examples)]


def without_digests(reason: str) -> str:
    """For where they would lead nowhere."""
    return _AS_IN.sub("", reason)


async def kept_ids(link: Link, named: Iterable[tuple[str, str]]) -> dict[str, str]:
    """By `ROLLOUT:DIGEST`, the examples that open. `named` has a rollout and a digest for each."""
    ids = [
        (f"{rollout}:{digest}", example_id("canary", rollout, side, digest))
        for rollout, digest in named
        for side in _SIDES
    ]
    kept = await Examples(link).kept(id for _, id in ids)
    return {name: id for name, id in ids if id in kept}


async def pin(link: Link, rollout: str, digests: Iterable[str]) -> None:
    ids = [example_id("canary", rollout, side, each) for each in digests for side in _SIDES]
    if ids:
        await Examples(link).pin("canary", ids)
