"""The gate on recorded agents, with only the tools' kinds configured."""

from harness.gate_traffic import outcome, polled, resampled
from harness.recorded_traffic import itself, orderings, weaker_model
from harness.runs import airline_policy

SEEDS = range(40)


def main() -> None:
    policy = airline_policy()
    verdicts = [polled(policy, ordering) for ordering in orderings()]
    print(f"each ordering of three gpt-4o trials: {outcome(verdicts)}")
    for name, scenarios, every in (
        ("qwen2.5-7b against claude-opus-4-6", weaker_model(), 1),
        ("gpt-4o against itself", itself(), 25),
        ("gpt-4o without its writes", itself(writes=False), 1),
    ):
        verdicts = [polled(policy, resampled(scenarios, 4000, seed), every) for seed in SEEDS]
        print(f"{name}, resampled and polled every {every}: {outcome(verdicts)}")


if __name__ == "__main__":
    main()
