"""Seeded, made-up traffic for the gate."""

import itertools
import math
import random
from collections import Counter

from diffing import ALPHA, FAIL_BETS, PASS_BETS, Below, Verdict, evidence_of
from harness.gate_traffic import polled, resampled
from harness.runs import made_up
from shadow_core.config.policy import Policy
from shadow_core.run import Call, Run, RunError

POLICY = Policy(tools={"refund": {"kind": "write"}, "email": {"kind": "write"}})
_Z = 1.645  # one-sided, at 5%
_Z_FROM = 30

REFUND = Call("refund", {"order": 1})
USUAL = made_up(REFUND)
EXTRA = made_up(REFUND, Call("email", {"to": "a"}))
CRASHED = made_up(error=RunError("crash"))
RUNAWAY = made_up(REFUND, tokens=50_000)


def at_the_limit(limit: float, noise: float, trials: int, size: int) -> Counter[str]:
    """How often one check ever passed and ever failed, polled after every conversation.

    The fail side gets the whole 5%, as if no other check shared it.
    """
    rng = random.Random(1)
    ever: Counter[str] = Counter()
    for _ in range(trials):
        seen: Counter[float] = Counter()
        negated: Counter[float] = Counter()
        below, above = Below(seen, 1, ALPHA, PASS_BETS), Below(negated, 1, ALPHA, FAIL_BETS)
        reached = set()
        for n in range(1, size + 1):
            excess = (rng.random() < noise + limit) - (rng.random() < noise)
            seen[excess] += 1
            negated[-excess] += 1
            mean = (seen[1] - seen[-1]) / n
            # Wealth can only have grown on a value that the bet was for.
            if excess < limit and mean < limit and below.shown(limit):
                reached.add("pass")
            if excess > limit and mean > limit and above.shown(-limit):
                reached.add("fail")
            error = math.sqrt(max((seen[1] + seen[-1]) / n - mean**2, 0) / n)
            if n >= _Z_FROM and error and abs(mean - limit) > _Z * error:
                reached.add("z pass" if mean < limit else "z fail")
        ever.update(reached)
    return ever


def simulated(
    candidate: list[tuple[Run, float]],
    control: list[tuple[Run, float]],
    seeds: int,
    size: int = 4000,
    every: int = 10,
) -> list[Verdict]:
    """Each side draws its run by the given chances, and otherwise does what the primary did."""
    sides = [[*side, (USUAL, 1 - sum(p for _, p in side))] for side in (candidate, control)]
    mixes = list(itertools.product(*sides))
    scenarios = [evidence_of(USUAL, a, b, POLICY) for (a, _), (b, _) in mixes]
    weights = [p * q for (_, p), (_, q) in mixes]
    return [
        polled(POLICY, resampled(scenarios, size, seed, weights), every) for seed in range(seeds)
    ]
