"""The gate's error rates and its need for traffic, in seeded simulations."""

from harness.gate_traffic import outcome
from harness.simulated_traffic import CRASHED, EXTRA, RUNAWAY, at_the_limit, simulated


def main() -> None:
    trials, size = 400, 2000
    print(f"exactly at the limit, {trials} trials of {size:,} conversations, polled after each:")
    for limit, noise in ((0.01, 0), (0.05, 0), (0.05, 0.1), (0.1, 0.3)):
        ever = at_the_limit(limit, noise, trials, size)
        rates = ", ".join(
            f"{k} {ever[k] / trials:.1%}" for k in ("pass", "fail", "z pass", "z fail")
        )
        print(f"  limit {limit:.0%}, control at {noise:.0%}: {rates}")
    print("an extra write in 15% of conversations, with a control that crashes in:")
    for broken in (0, 0.04, 0.3, 1):
        verdicts = simulated([(EXTRA, 0.15)], [(CRASHED, broken)], seeds=20, size=2000, every=20)
        print(f"  {broken:.0%}: {outcome(verdicts)}")
    verdicts = simulated([(EXTRA, 0.2)], [(EXTRA, 0.2), (CRASHED, 0.3)], 20, 2000, every=20)
    print(f"a good, noisy candidate, with a control that crashes in 30%: {outcome(verdicts)}")
    print(f"50 times the tokens in 5% of runs: {outcome(simulated([(RUNAWAY, 0.05)], [], 20))}")
    print("conversations needed, by how often the control makes an extra write:")
    for noise in (0, 0.02, 0.05, 0.1, 0.2, 0.4):
        for name, excess in (("equal", 0), ("15 points worse", 0.15)):
            verdicts = simulated([(EXTRA, noise + excess)], [(EXTRA, noise)], 21, 20_000, every=20)
            print(f"  {noise:.0%}, {name}: {outcome(verdicts)}")


if __name__ == "__main__":
    main()
