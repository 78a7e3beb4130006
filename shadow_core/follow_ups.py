"""A run together with the simulated requests that let its conversation go on."""

import re
from dataclasses import replace

from shadow_core.received import Received
from shadow_core.run import FollowUp, Run

FOLLOW_UP_PROBLEMS = {
    "no_place": "the user's message was not found in the request",
    "no_memory": "what the shadow saved could not be carried on",
    "no_history": "the shadow's model was not given the conversation so far",
    "refused": "the app or its model turned the simulated request away",
    "failed": "the simulated request failed",
}
_ASKS = re.compile(r"[?？؟]|confirm|let me know|go.ahead|proceed|\b(?:reply|say)\b|确认", re.I)


def seems_to_ask(answer: str | None) -> bool:
    """Where it does not, the graver finding stands. So these words excuse nothing."""
    return bool(answer and _ASKS.search(answer))


def with_follow_up(run: Run, follow_up: FollowUp, replayed: Run) -> Run:
    """The run with the follow-up's tool calls after its own. Its turns and state stay apart."""
    kept = [index for index, call in enumerate(replayed.calls) if call.kind != "state"]
    places = {index: len(run.calls) + order for order, index in enumerate(kept)}
    calls = [
        replace(call, turn=None, ended=None, parent=places.get(call.parent))  # type: ignore[arg-type]
        for call in map(replayed.calls.__getitem__, kept)
    ]
    told = replace(
        follow_up,
        answer=replayed.answer,
        calls=[*places.values()],
        tokens=replayed.tokens,
        received=replayed.received,
    )
    return replace(
        run,
        calls=run.calls + calls,
        blocked=run.blocked + replayed.blocked,
        tainted=run.tainted or replayed.tainted,
        follow_ups=[*run.follow_ups, told],
    )


def received_in_all(run: Run, first: Received, usual: Received) -> Received:
    """Its first response, with what its follow-ups then gave of the usual one.

    A response cannot tell of a write that is yet to be made. Its type and errors are its own.
    """
    for each in run.follow_ups:
        if (later := each.received) and not each.problem:
            as_usual = {path: on for path, on in later.flags.items() if usual.flags.get(path) == on}
            first = replace(
                first,
                status=later.status if later.status == usual.status else first.status,
                events=sorted({*first.events, *later.events}),
                shape=later.shape | first.shape,
                flags=later.flags | first.flags | as_usual,
            )
    return first


def without_follow_ups(run: Run) -> Run:
    """What it did for the real request alone, which is all that a user would have seen."""
    later = {index for each in run.follow_ups for index in each.calls}
    if not run.follow_ups:
        return run
    calls = [call for index, call in enumerate(run.calls) if index not in later]
    return replace(run, calls=calls, follow_ups=[])


def follow_up_of(run: Run, call: int) -> int:
    """The follow-up in which the call at that index was made, from 1; 0 for the real request."""
    return next((n for n, each in enumerate(run.follow_ups, 1) if call in each.calls), 0)
