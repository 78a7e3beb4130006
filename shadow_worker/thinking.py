"""Claude refuses its earlier thinking under another prompt. Every side then goes without it."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from shadow_core.run import Run
from shadow_worker._lane import Lane
from shadow_worker.targets import Skip

Result = TypeVar("Result")


class ThinkingRefused(Skip):
    """Of a run that the others are set against, so that there is no result."""


def may_be_for_its_thinking(run: Run | None) -> bool:
    """Whether the model refused a request of a replay that began with another's thinking."""
    errors = (turn.error or "" for turn in run.turns) if run and run.earlier_thinking else ()
    return any(error.startswith("HTTP 400") for error in errors)


async def without_thinking_if_refused(
    candidate: Lane,
    attempt: Callable[[bool], Awaitable[Result]],
    run_of: Callable[[Result], Run | None],
) -> Result:
    """`attempt` is told whether to go without it. If that helps once, the build always does."""
    about = candidate.watch.last
    build = (about.version, about.build) if about else None
    if build and candidate.refuses_thinking == build:
        return await attempt(True)
    try:
        first = await attempt(False)
    except ThinkingRefused:
        return await attempt(True)
    if not may_be_for_its_thinking(run_of(first)):
        return first
    second = await attempt(True)
    if may_be_for_its_thinking(run_of(second)):
        return first
    candidate.refuses_thinking = build
    return second
