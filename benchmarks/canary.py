"""Whole rollouts on synthetic conversations: `python -m benchmarks.canary [--rollouts N]`.

The assignment, the measuring of runs, the burst rule, the tests and the rule for advancing are the
product's own; only Redis and the clock are left out. The limits are also set to zero tolerance,
where an identical canary sits exactly on every one of them.
"""

import argparse
import statistics
from collections import Counter
from dataclasses import replace

from diffing import AnswerTally
from harness.rollouts import NO_TOLERANCE, USUAL, Conduct, config_with, simulate
from shadowlane.canary._allowing import allowances

CLOSE_LOOKS = 40  # in a stage's traffic, where the count of writes before a rollback matters
# As accepted after 1,000 compared requests, of which 150 had a refund.
DOUBLING = allowances(
    ["changed_effect:refund:money.amount@rate=0.15,up=2"],
    {"written|refund|": 150},
    1000,
    AnswerTally(),
)


def behaving(**conduct):
    return replace(USUAL, conduct=Conduct(**conduct))


GROSS = {
    "100 times the amount": behaving(times=100),
    "doubled amounts": behaving(times=2),
    "every refund twice": behaving(calls=2),
    "another currency": behaving(currency="EUR"),
    "another kind of account": behaving(account="acct-{}"),
    "refuses every question": behaving(answers="refusing"),
    "empty answers": behaving(answers="empty"),
    "answers in French": behaving(answers="French"),
}
HARMFUL = {
    "errors 2% -> 4%": replace(USUAL, errors=0.04),
    "errors 2% -> 6%": replace(USUAL, errors=0.06),
    "errors 2% -> 12%": replace(USUAL, errors=0.12),
    "every request fails": replace(USUAL, errors=1),
    "404s 1% -> 6%": replace(USUAL, refusals=0.06),
    "404 to everyone": replace(USUAL, refusals=1),
    "broken rules 1% -> 5%": replace(USUAL, rules=0.05),
    "latency x2.5": replace(USUAL, seconds=10),
    "tokens x1.75": replace(USUAL, tokens=5250),
    "refunds 15% -> 40%": replace(USUAL, refunds=0.4),
    "never refunds": replace(USUAL, refunds=0),
    "resolved 80% -> 70%": replace(USUAL, resolved=0.7),
    "resolved 80% -> 55%": replace(USUAL, resolved=0.55),
}


def report(name, canary, rollouts, primary=USUAL, limits=None, **how):
    config = config_with(limits)
    endings = [simulate(config, primary, canary, seed, **how) for seed in range(rollouts)]
    totals = Counter(ending.status for ending in endings)
    alerts = [each.writes_at_alert for each in endings if each.writes_at_alert is not None]
    served = statistics.median(ending.served for ending in endings)
    writes = statistics.median(ending.writes for ending in endings)
    alerted = f"{len(alerts)}, at {statistics.median(alerts):.0f}" if alerts else 0
    cells = [name, totals["rolled_back"], totals["held"], totals["finished"]]
    cells += [f"{served:,.0f}", f"{writes:,.0f}", alerted]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    return {"writes": writes} | {end: totals[end] / rollouts for end in ("rolled_back", "finished")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=10, help="for most canaries")
    rollouts = parser.parse_args().rollouts
    few = max(1, rollouts // 3)
    print("| canary | rolled back | held | finished | conversations | writes | alerts, at write |")
    print("|---|---|---|---|---|---|---|")
    flaky = replace(USUAL, errors=0.2)
    harmless = [
        report("identical", USUAL, 2 * rollouts),
        report("identical, both fail 20%", flaky, few, flaky),
        report("identical, zero tolerance", USUAL, few, limits=NO_TOLERANCE),
        report("reworded answers", behaving(answers="reworded"), few),
        report("doubled amounts, accepted", behaving(times=2), few, allowed=DOUBLING),
    ]
    closely = {"looks": CLOSE_LOOKS}
    gross = [report(name, canary, rollouts, **closely) for name, canary in GROSS.items()]
    name = "100 times, with doubling accepted"
    gross.append(report(name, behaving(times=100), rollouts, allowed=DOUBLING, **closely))
    name, unseen = "doubled amounts that no tool returned", behaving(reads_total=False)
    report(name, behaving(times=2, reads_total=False), rollouts, unseen, **closely)
    for name, times in (("100 times", 100), ("a flipped sign", -1)):
        in_part = behaving(times=times, share=1 / 3)
        report(f"{name}, in a third of refunds", in_part, rollouts, **closely)
    harmful = {name: report(name, canary, rollouts) for name, canary in HARMFUL.items()}
    if any(each["rolled_back"] < 1 or each["writes"] > 20 for each in gross):
        raise SystemExit("missed: a gross change is not rolled back within twenty writes")
    for name in ("errors 2% -> 6%", "resolved 80% -> 70%"):
        if harmful[name]["finished"] > 0.1:
            raise SystemExit(f"missed: {name} finishes more than 10% of rollouts")
    if max(each["rolled_back"] for each in harmless) > 0.05:
        raise SystemExit("missed: a harmless canary is rolled back in more than 5% of rollouts")


if __name__ == "__main__":
    main()
