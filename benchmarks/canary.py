"""Whole rollouts on synthetic conversations: `python -m benchmarks.canary [--rollouts N]`.

The assignment, the burst rule, the test and the rule for advancing are the product's own; only
Redis and the clock are left out. The limits are also set to zero tolerance, where an identical
canary sits exactly on every one of them.
"""

import argparse
import statistics
from collections import Counter
from dataclasses import replace

from harness.rollouts import NO_TOLERANCE, USUAL, config_with, simulate

CANARIES = {
    "errors 2% -> 4%": replace(USUAL, errors=0.04),
    "errors 2% -> 6%": replace(USUAL, errors=0.06),
    "errors 2% -> 12%": replace(USUAL, errors=0.12),
    "every request fails": replace(USUAL, errors=1),
    "404s 1% -> 6%": replace(USUAL, refusals=0.06),
    "404 to everyone": replace(USUAL, refusals=1),
    "broken rules 1% -> 5%": replace(USUAL, rules=0.05),
    "broken rules 1% -> 10%": replace(USUAL, rules=0.1),
    "latency x2.5": replace(USUAL, seconds=10),
    "tokens x1.75": replace(USUAL, tokens=5250),
    "refunds 15% -> 40%": replace(USUAL, refunds=0.4),
    "never refunds": replace(USUAL, refunds=0),
    "resolved 80% -> 70%": replace(USUAL, resolved=0.7),
    "resolved 80% -> 55%": replace(USUAL, resolved=0.55),
}


def report(name, config, primary, canary, rollouts):
    endings = [simulate(config, primary, canary, seed) for seed in range(rollouts)]
    totals = Counter(ending for ending, _ in endings)
    median = f"{statistics.median(served for _, served in endings):.0f}"
    cells = [name, rollouts, totals["rolled_back"], totals["held"], totals["finished"], median]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    return {ending: totals[ending] / rollouts for ending in ("rolled_back", "finished")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=20, help="for each canary")
    rollouts = parser.parse_args().rollouts
    print("| canary | rollouts | rolled back | held | finished | median conversations served |")
    print("|---|---|---|---|---|---|")
    flaky, strict = replace(USUAL, errors=0.2), replace(USUAL, refusals=0.3)
    false_rollbacks = [
        report("identical", config_with(), USUAL, USUAL, 3 * rollouts),
        report("identical, both fail 20%", config_with(), flaky, flaky, rollouts),
        report("identical, both refuse 30%", config_with(), strict, strict, rollouts),
        report("identical, zero tolerance", config_with(NO_TOLERANCE), USUAL, USUAL, rollouts),
    ]
    harmful = {
        name: report(name, config_with(), USUAL, canary, rollouts)
        for name, canary in CANARIES.items()
    }
    if harmful["errors 2% -> 6%"]["finished"] > 0.1:
        raise SystemExit("missed: three times the errors finish more than 10% of rollouts")
    if max(each["rolled_back"] for each in false_rollbacks) > 0.05:
        raise SystemExit("missed: an identical canary is rolled back in more than 5% of rollouts")


if __name__ == "__main__":
    main()
