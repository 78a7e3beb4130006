"""Whole rollouts on synthetic conversations, with the product's own rules and no Redis or clock."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass

from diffing import Verdict
from shadowlane.canary._burst import bursts_by_check
from shadowlane.canary._deciding import (
    CanaryHealth,
    Surroundings,
    decide_on_counts,
    decide_on_stage,
)
from shadowlane.canary._judging import conversation_values
from shadowlane.canary.config import CanaryConfig
from shadowlane.canary.records import Rollout
from shadowlane.canary.store import rounded

LOOKS_PER_STAGE = 10
GIVE_UP_AFTER = 10  # times a stage's traffic
NO_TOLERANCE = {"errors": 0, "responses": 0, "shapes": 0, "rules": 0}
NO_TOLERANCE |= {"latency": 1, "tokens": 1, "turns": 1, "writes": 1}


@dataclass(frozen=True)
class Agent:
    errors: float = 0.02
    refusals: float = 0.01
    rules: float = 0.01
    seconds: float = 4
    tokens: float = 3000
    refunds: float = 0.15
    resolved: float = 0.8


USUAL = Agent()


def config_with(limits=None, min_traffic=200, stages=("1%", "5%", "25%", "100%")):
    outcome = {"limit": 0} if limits is NO_TOLERANCE else {}
    return CanaryConfig(
        url="http://canary",
        stages=list(stages),
        min_traffic=min_traffic,
        limits=limits,
        bound={"plus": 0.035} if limits is NO_TOLERANCE else {},  # the same bound as by default
        outcomes={"resolved": outcome},
    )


def conversation(agent, rng, load):
    """Its requests share one difficulty, and `load` drifts for both sides alike."""
    requests, difficulty = rng.choice((1, 1, 2, 3, 6)), rng.lognormvariate(0, 0.5)
    unlucky = rng.random() < agent.errors * (1 if agent.errors == 1 else load)
    sums = dict.fromkeys(
        ("requests", "watched", "served", "runs", "runs_with_tokens", "runs_with_turns"), requests
    )
    return sums | {
        "errors": requests * unlucky,
        "responses": requests * (rng.random() < agent.refusals),
        "rules": requests * (rng.random() < agent.rules),
        "seconds": requests * agent.seconds * difficulty * load * rng.lognormvariate(0, 0.3),
        "tokens": requests * agent.tokens * difficulty,
        "turns": requests * max(1, round(3 * difficulty)),
        "write:refund": sum(rng.random() < agent.refunds for _ in range(requests)),
    }


def simulate(config, primary, canary, seed):
    """How the rollout ended, and how many conversations the canary had served by then."""
    rng = random.Random(seed)
    rollout = Rollout(f"{seed:08x}", "v2", "", "v1", config.plan(), ["refund"])
    counts, served, in_stage = defaultdict(Counter), 0, 0
    bursts, now = bursts_by_check(config), 0.0
    healthy = Surroundings(Verdict("pass", ""), rollout.build, CanaryHealth(), None)
    while rollout.status == "running":
        stage, load = rollout.current, rng.uniform(0.5, 1.5)
        target = in_stage + stage.min_traffic // LOOKS_PER_STAGE
        while in_stage < target:
            key = f"{rng.getrandbits(96):024x}"
            if not (side := rollout.side_of(key)):
                continue
            agent = canary if side == "canary" else primary
            sums = conversation(agent, rng, load)
            served, in_stage = served + (side == "canary"), in_stage + (side == "canary")
            if any(
                each.add(side, key, name if sums.get(name) else None)
                for name, each in bursts.items()
            ):
                return "rolled_back", served
            values = conversation_values(rollout, rollout.stage, sums)
            if rng.random() < 0.5:
                values["outcome:resolved"] = float(rng.random() < agent.resolved)
            for check, value in values.items():
                counts[rollout.stage, side, check][float(rounded(value))] += 1
        now += stage.min_duration  # so that only traffic holds a stage back
        progress, action, reason = decide_on_counts(config, rollout, counts, {}, now)
        if not action:
            progress, action, reason = decide_on_stage(config, rollout, counts, progress, healthy)
        if action:
            rollout, in_stage = rollout.after(action, now, "", reason, progress.checks)[0], 0
        elif in_stage > GIVE_UP_AFTER * stage.min_traffic:
            return "held", served
    return rollout.status, served
