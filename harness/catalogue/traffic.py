"""Plays one entry of the catalogue through the worker's own weighing, and polls the gate."""

import functools
import json
import random
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from diffing import CaptureEvidence, EvidenceTally, ReuseTally, TrafficStatus, Verdict
from harness.catalogue.agent import TOOLS, Traits, run_of
from harness.catalogue.pacing import PacedClock
from shadow_core.config.policy import Policy
from shadow_core.model_routes import Destination
from shadow_core.reuse import reach_same_models
from shadow_core.sent_requests import ModelRequests, SentRequest
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store.skips import note_skips
from shadow_worker._comparing import live_evidence
from shadow_worker.targets import Skip

_OVERTAKEN_BY = 400  # conversations, while a slow replay is out


class Asked(NamedTuple):
    """One request. Every replay of it gets the same one, and draws its own noise."""

    traits: Traits = frozenset()  # of every version's run
    last: bool = True  # in its conversation
    luck: float = 0.0  # from 0 to 1, drawn once for the conversation
    kind: str = ""  # `bot` is always the same request, `slow` is overtaken; else a skip's reason


Conversation = Callable[[random.Random], list[Asked]]
Habit = Callable[[Asked, random.Random], tuple[str, ...]]  # the traits of one replay


def requests(length: int = 1, *traits: str) -> Conversation:
    def conversation(rng: random.Random) -> list[Asked]:
        luck = rng.random()
        middle = Asked(frozenset(traits), False, luck)
        return [middle] * (length - 1) + [middle._replace(last=True)]

    return conversation


def none(asked: Asked, rng: random.Random) -> tuple[str, ...]:
    return ()


@dataclass(frozen=True)
class Entry:
    name: str
    candidate: Habit = none
    conversation: Conversation = field(default_factory=requests)
    noise: Habit = none  # of the candidate and the control alike
    control: Habit | None = none
    primary: Habit = none
    config: Mapping[str, object] = field(default_factory=dict)
    accepted: frozenset[str] = frozenset()
    trials: int = 1
    # With reuse on: where the candidate's habit lies. A model shows it only in turns of its own.
    changed: Literal["code", "model", "model that keeps its name"] | None = None


@functools.cache
def _policy(config: str) -> Policy:
    given = json.loads(config)
    return Policy(**given | {"tools": TOOLS | given.get("tools", {})})


@functools.cache
def _weighed(
    primary: Traits, candidate: Traits, control: Traits | None, config: str, keyed: bool, bot: bool
) -> CaptureEvidence | str:
    """Or the reason for a skip. Requests that go alike are weighed once, which saves the time."""
    runs = run_of(primary, "v1"), run_of(candidate, "v2")
    request = Request("GET" if "poll" in primary else "POST", "/chat")
    mirrored = Mirrored("1", 0, request, Response(200), 1, "conversation" if keyed else None)
    try:
        usual = None if control is None else run_of(control, "v1")
        evidence = live_evidence(*runs, usual, _policy(config), mirrored)
    except Skip as skip:
        return skip.reason
    return evidence if bot else replace(evidence, request_digest=None)


def _may_reuse(is_rerouted: bool) -> bool:
    """By the worker's own rule. Another model behind an equal request is chosen by another key."""

    def sent(key: str) -> ModelRequests:
        to = Destination("https://router.example.com/v1/chat/completions", {"authorization": key})
        return ModelRequests(sent=[SentRequest(0, "", 0, reused=0, route=to.route("1", None))])

    return reach_same_models(sent("another" if is_rerouted else "usual"), sent("usual"))


def policy_of(entry: Entry) -> Policy:
    return _policy(json.dumps(entry.config))


def verdicts(
    entry: Entry, seed: int, size: int, clock: PacedClock | None = None
) -> Iterator[Verdict]:
    """Polled after every 10 conversations, and from the 200th on after every 5% more.

    While it is too early for a pass, only every 50th is followed by a poll.

    With `clock`, the conversations are those that pacing chose.
    """
    rng, config = random.Random(f"{entry.name}/{seed}"), json.dumps(entry.config)
    status = TrafficStatus(write_tools=["refund"], has_control=entry.control is not None)
    tally, skipped = EvidenceTally(_policy(config), status), Counter[str]()
    slow: deque[tuple[int, CaptureEvidence]] = deque()
    joined: dict[tuple[int, ...], CaptureEvidence] = {}  # by the trials, which `_weighed` keeps
    next_poll = 10

    def traits(asked: Asked, *habits: Habit) -> Traits:
        return asked.traits.union(*[habit(asked, rng) for habit in habits])

    def replayed(asked: Asked, keyed: bool, reuses: bool) -> CaptureEvidence | str:
        primary = traits(asked, entry.primary)
        own = none if reuses and entry.changed != "code" else entry.candidate
        # Where the candidate has no habit of its own, the noise is what is being tried.
        noise = none if reuses and entry.candidate is not none else entry.noise
        trials = [
            _weighed(
                primary,
                traits(asked, noise, own),
                entry.control and traits(asked, noise, entry.control),
                config,
                keyed,
                asked.kind == "bot",
            )
            for _ in range(1 if reuses else entry.trials)
        ]
        if skip := next((each for each in trials if isinstance(each, str)), None):
            return skip
        if entry.trials == 1 and not entry.changed:
            return trials[0]
        if (key := tuple(map(id, trials))) not in joined:
            joined[key] = trials[0].with_trials(trials, ReuseTally.of_turns(1, reuses))
        return joined[key]

    reuses = entry.changed is not None and _may_reuse(entry.changed != "code")
    for number in range(1, size + 1):
        if clock:
            clock.wait_for_a_chosen_one(status)
        conversation = entry.conversation(rng)
        for asked in conversation:
            if asked.kind not in ("", "bot", "slow"):
                skipped[asked.kind] += 1
                continue
            evidence = replayed(asked, len(conversation) > 1, reuses)
            if isinstance(evidence, str):
                skipped[evidence] += 1
            elif asked.kind == "slow":
                slow.append((number + _OVERTAKEN_BY, evidence))
            else:
                tally.add(evidence)
        while slow and slow[0][0] <= number:
            tally.add(slow.popleft()[1])
        tally.close_conversations()
        if number >= next_poll or number == size:
            next_poll = number + max(10, number // 20)
            if status.compared < tally.policy.gate.min_compared and number % 50 and number < size:
                continue
            status.overtaken = len(slow)
            note_skips(status, skipped)
            verdict = tally.verdict(entry.accepted)
            if clock:
                clock.follow(verdict)
            yield verdict


def is_steady(entry: Entry) -> bool:
    """Whether all its conversations go alike, so that every seed plays the same traffic."""
    rng = random.Random(0)
    habits = entry.primary, entry.candidate, entry.noise, entry.control or none

    def drawn() -> list[object]:
        conversation = entry.conversation(rng)
        return [(a.traits, a.kind, [habit(a, rng) for habit in habits]) for a in conversation]

    first = drawn()
    return all(drawn() == first for _ in range(5000 // len(first)))


def first_decision(entry: Entry, seed: int, size: int, clock: PacedClock | None = None) -> Verdict:
    """Or else the last `wait`."""
    for verdict in verdicts(entry, seed, size, clock):
        if verdict.verdict != "wait":
            break
    return verdict
