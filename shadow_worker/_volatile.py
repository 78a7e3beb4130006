"""Finds the timestamp or id that keeps the control from asking what the primary asked."""

import re
from itertools import takewhile

from diffing import VOLATILE
from shadow_core.model_requests import ModelRequests, SentRequest, request_difference
from shadow_core.reuse import RequestMatcher
from shadow_core.run import Run

_MOST_REQUESTS = 20  # of each run, that are set against each other


def why_unmatched(primary: Run, control: Run, ignore: list[str]) -> str | None:
    """`PART:SHAPE+SHAPE`, by the names in VOLATILE, or `PART:` if no such rule would help.

    Only the first request that the control paid for can tell, since later ones follow from luck.
    """
    ours, theirs = primary.requests, control.requests
    if ours is None or theirs is None:
        return None
    reused = [each.reused for each in takewhile(lambda each: each.reused is not None, theirs.sent)]
    left = [each for each in ours.sent if each.turn not in reused][:_MOST_REQUESTS]
    if len(reused) == len(theirs.sent) or not left:
        return None
    sent = theirs.sent[len(reused)]
    if any(each.response is None for each in left[:1]) or _matches(
        ours, left, theirs, sent, ignore
    ):
        return None
    difference = request_difference(ours, left[0], theirs, sent)
    # Such as the id of a reused response, which a later request names.
    if difference is None or (reused and difference.place == "previous_response_id"):
        return None
    if difference.part == "headers":
        return "headers:" + re.sub(r"[^\w?.-]", "_", str(difference.place))

    def helps(names: list[str]) -> bool:
        return _matches(ours, left, theirs, sent, [*ignore, *(VOLATILE[name] for name in names)])

    names = list(VOLATILE) if helps(list(VOLATILE)) else []
    for name in reversed(names[:]):  # the broadest go first, if they can be spared
        if helps([each for each in names if each != name]):
            names.remove(name)
    return f"{difference.part}:{'+'.join(names)}"


def _matches(
    ours: ModelRequests,
    left: list[SentRequest],
    theirs: ModelRequests,
    sent: SentRequest,
    ignore: list[str],
) -> bool:
    matcher = RequestMatcher(ignore)
    return any(matcher.are_equal(ours, each, theirs, sent) for each in left)
