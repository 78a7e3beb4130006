"""Turns what a person accepted in shadow into room for the canary's checks, and no more than that.

The result is a rollout's `allowed`. An accepted finding's key holds the share of requests that may
show it, and `CHECK|WHAT` one kind of room: `share`, `more` and `fewer` are added to a limit, and
`times`, `up` and `down` are factors.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from diffing import (
    ANSWERS,
    HIGHER,
    SAYS,
    UNBOUNDED,
    UNEXERCISED,
    WRITTEN,
    AnswerTally,
    Scope,
    read_accepts,
    word_key,
)
from shadowlane.canary._checks import ACCEPTED_RULES
from shadowlane.canary._languages import COMMON_WORDS
from shadowlane.canary._traits import CUT_OFF, EMPTY, UNFOUNDED, WHOLE_CALL
from shadowlane.canary.records import ARGUMENT, cause_name
from shadowlane.config import Store
from shadowlane.verdict.live import Assessment

_OF_AN_ARGUMENT = (
    "changed_effect", "retyped_effect", "changed_facts", "changed_statement", "changed_meaning",
    "further",
)  # fmt: skip
_WAYS = {
    "extra_effect": "more",
    "earlier_effect": "more",
    "repeated_write": "more",
    "missing_effect": "fewer",
    "later_effect": "fewer",
    "unreached_effect": "fewer",
}
_SHARE_CHECKS = {
    "error": "errors",
    "rule": ACCEPTED_RULES,
    "forbidden": ACCEPTED_RULES,
    "leak": ACCEPTED_RULES,
    "response:status": "responses",
    "response:error": "responses",
    "response:type": "responses",
}
_OF_AN_ANSWER = {"empty_answer": EMPTY, "cut_off": CUT_OFF}
# The gate's signals that are also traits, or that move one.
_TRAIT_OF = {"further": "text", "curt": "shorter"}
_SAME_NAME = ("script", UNFOUNDED, "apologises", "negates", "lost_facts", "shorter", "longer")
_LEAST_SHARE = 0.02  # of conversations; a rarer signal is well within any limit


async def allowed_by(
    store: Store, shadow: Assessment, before: Mapping[str, float]
) -> dict[str, float]:
    """`before` stays, since a reset or the next candidate takes the accepts away."""
    evidence, verdict = shadow.evidence, shadow.verdict
    accepts = [f"{key}@{a.covers}" if a.covers else key for key, a in evidence.accepted.items()]
    # Labels or a judge may also have settled that changed answers are no worse.
    is_settled = ANSWERS in evidence.accepted or verdict.verdict == "pass"
    tally = AnswerTally()
    if is_settled and all(item.key != ANSWERS for item in verdict.review):
        tally = await store.answers.read(evidence.pair.id)
    found = allowances(accepts, evidence.counts, evidence.compared, tally)
    return dict(before) | {key: max(room, before.get(key, 0)) for key, room in found.items()}


def allowances(
    accepts: Iterable[str], counts: Mapping[str, int], compared: int, answers: AnswerTally
) -> dict[str, float]:
    """`counts` are the gate's, over `compared` requests. `answers` are those that were settled."""
    allowed: dict[str, float] = defaultdict(float)
    for key, scope in read_accepts(accepts).items():
        scope = scope or Scope(1, dict.fromkeys(("any", "times", "calls"), UNBOUNDED))
        allowed[key] = scope.most_rate
        for name, room in _of_accept(key, scope, counts, compared):
            is_added = name.endswith(("|share", "|any", "|more", "|fewer"))
            allowed[name] = allowed[name] + room if is_added else max(allowed[name], room)
    for trait, share in _of_answers(answers):
        if share >= _LEAST_SHARE:
            # In steps, so that the rollout does not change with every conversation.
            room = math.ceil(Scope(share).most_rate * 20) / 20
            allowed[cause_name(ANSWERS, trait)] = max(allowed[cause_name(ANSWERS, trait)], room)
    return {name: float(f"{room:.3g}") for name, room in allowed.items()}


def _of_accept(
    key: str, scope: Scope, counts: Mapping[str, int], compared: int
) -> Iterator[tuple[str, float]]:
    kind, _, rest = key.partition(":")
    tool, _, path = rest.partition(":")
    rate, sizes = scope.most_rate, scope.sizes
    # An accept's rate is of all requests, and an argument's share is of those with that write.
    written = counts.get(f"{WRITTEN}|{tool}|", 0) / max(compared, 1)
    share = min(1.0, math.ceil(rate / written * 20) / 20) if written else 1.0
    argument = f"{ARGUMENT}{tool}:{path or WHOLE_CALL}"
    if kind in _OF_AN_ARGUMENT:
        yield cause_name(argument, "share"), share
        for way in ("up", "down"):
            yield cause_name(argument, way), max(sizes.get(way, 1), sizes.get("any", 1))
        if kind != "retyped_effect" and (not sizes or sizes.keys() & {"other", "added", "removed"}):
            yield cause_name(argument, "any"), share
    elif kind in _WAYS:
        yield cause_name(f"write:{tool}", _WAYS[kind]), rate * sizes.get("calls", 1)
        # Other calls come with other arguments.
        whole = f"{ARGUMENT}{tool}:{WHOLE_CALL}"
        yield from ((cause_name(whole, what), share) for what in ("share", "any"))
        for way, most in sizes.items():
            if way.startswith("amount:"):
                yield cause_name(f"{ARGUMENT}{tool}:{way.removeprefix('amount:')}", "most"), most
    elif key.startswith(UNEXERCISED):
        yield cause_name(f"write:{tool}", "fewer"), UNBOUNDED
    elif key.startswith(HIGHER):
        yield cause_name(rest, "times"), scope.most_times
    elif kind in ("missing_call", "changed_call"):  # its values may now come from elsewhere
        yield UNFOUNDED, rate
    elif kind in _OF_AN_ANSWER:
        yield cause_name(ANSWERS, _OF_AN_ANSWER[kind]), rate
    elif check := _SHARE_CHECKS.get(key) or _SHARE_CHECKS.get(kind):
        yield cause_name(check, "share"), rate


def _of_answers(tally: AnswerTally) -> Iterator[tuple[str, float]]:
    """Each trait that the candidate showed more than the control, with that share."""
    if not tally.conversations:
        return
    for name, seen in tally.signals.items():
        if name in _TRAIT_OF or name.partition(":")[0] in _SAME_NAME:
            yield _TRAIT_OF.get(name, name), (seen.more - seen.fewer) / tally.conversations
    gained = {
        language: sum(
            said.more - said.fewer
            for word in words
            if (said := tally.words.get(word_key(SAYS, word)))
        )
        for language, words in COMMON_WORDS.items()
    }
    for language, times in gained.items():
        # Languages share some words, so a rewording in one gains a few of several others'.
        if 2 * times > max(gained.values()):
            yield f"language:{language}", min(1.0, times / tally.conversations)
