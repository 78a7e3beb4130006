"""Whole rollouts on synthetic conversations: `python -m benchmarks.canary [--rollouts N]`.

The assignment, the burst rule, the test and the rule for advancing are the product's own; only
Redis and the clock are left out. The limits are also set to zero tolerance, where an identical
canary sits exactly on every one of them.
"""

import argparse
import random
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from diffing._canary import conversation_values, harm, judge, waiting_for
from gateway._burst import Burst
from shadow_core._canary import Rollout
from shadow_core._config._canary import CanaryConfig
from shadow_core._store._canary import rounded

LOOKS_PER_STAGE = 10
GIVE_UP_AFTER = 10  # times a stage's traffic
NO_TOLERANCE = {"errors": 0, "rules": 0, "latency": 1, "tokens": 1, "turns": 1, "writes": 1}


@dataclass(frozen=True)
class Agent:
    errors: float = 0.02
    rules: float = 0.01
    seconds: float = 4
    tokens: float = 3000
    refunds: float = 0.15
    resolved: float = 0.8


USUAL = Agent()
CANARIES = {
    "errors 2% -> 6%": replace(USUAL, errors=0.06),
    "errors 2% -> 12%": replace(USUAL, errors=0.12),
    "every request fails": replace(USUAL, errors=1),
    "broken rules 1% -> 10%": replace(USUAL, rules=0.1),
    "latency x2.5": replace(USUAL, seconds=10),
    "tokens x1.75": replace(USUAL, tokens=5250),
    "refunds 15% -> 40%": replace(USUAL, refunds=0.4),
    "never refunds": replace(USUAL, refunds=0),
    "resolved 80% -> 55%": replace(USUAL, resolved=0.55),
}


def config_with(limits=None, min_traffic=200, stages=("1%", "5%", "25%", "100%")):
    outcome = {"limit": 0} if limits is NO_TOLERANCE else {}
    return CanaryConfig(
        url="http://canary",
        stages=list(stages),
        min_traffic=min_traffic,
        limits=limits,
        outcomes={"resolved": outcome},
    )


def conversation(agent, rng, load):
    """Its requests share one difficulty, and `load` drifts for both sides alike."""
    requests, difficulty = rng.choice((1, 1, 2, 3, 6)), rng.lognormvariate(0, 0.5)
    unlucky = rng.random() < agent.errors * (1 if agent.errors == 1 else load)
    sums = dict.fromkeys(
        ("requests", "served", "runs", "runs_with_tokens", "runs_with_turns"), requests
    )
    return sums | {
        "errors": requests * unlucky,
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
    counts, burst, served, in_stage = defaultdict(Counter), Burst(config.burst), 0, 0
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
            if burst.add(side, key, sums["errors"] > 0):
                return "rolled_back", served
            values = conversation_values(rollout, rollout.stage, sums)
            if rng.random() < 0.5:
                values["outcome:resolved"] = float(rng.random() < agent.resolved)
            for check, value in values.items():
                counts[rollout.stage, side, check][float(rounded(value))] += 1
        checks = judge(rollout, counts, config)
        if harm(checks):
            return "rolled_back", served
        if not waiting_for(rollout, counts, checks):
            rollout, in_stage = rollout.after("advance", 0, "", "", checks)[0], 0
        elif in_stage > GIVE_UP_AFTER * stage.min_traffic:
            return "held", served
    return rollout.status, served


def report(name, config, primary, canary, rollouts):
    endings = [simulate(config, primary, canary, seed) for seed in range(rollouts)]
    totals = Counter(ending for ending, _ in endings)
    exposed = [served for ending, served in endings if ending == "rolled_back"]
    median = f"{statistics.median(exposed):.0f}" if exposed else ""
    cells = [name, rollouts, totals["rolled_back"], totals["held"], totals["finished"], median]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    return totals["rolled_back"] / rollouts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=100, help="for each identical canary")
    rollouts = parser.parse_args().rollouts
    print("| canary | rollouts | rolled back | held | finished | median conversations exposed |")
    print("|---|---|---|---|---|---|")
    flaky = replace(USUAL, errors=0.2)
    false_rollbacks = [
        report("identical", config_with(), USUAL, USUAL, rollouts),
        report("identical, both fail 20%", config_with(), flaky, flaky, rollouts),
        report("identical, zero tolerance", config_with(NO_TOLERANCE), USUAL, USUAL, rollouts),
    ]
    for name, canary in CANARIES.items():
        report(name, config_with(), USUAL, canary, max(1, rollouts // 5))
    if max(false_rollbacks) > 0.05:
        raise SystemExit("missed: an identical canary is rolled back in more than 5% of rollouts")


if __name__ == "__main__":
    main()
