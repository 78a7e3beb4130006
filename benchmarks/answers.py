"""The hold on answers, polled after every five conversations, on recorded and scripted agents."""

import itertools
import sys

from diffing import Verdict
from harness.answer_traffic import HARMS, first_decision, recorded_traffic, shop_traffic
from harness.gate_traffic import outcome

EVERY = 5
MOST = 300  # conversations; an equal candidate needs about 200


def main(seeds: range) -> None:
    missed = []

    def report(name: str, verdicts: list[Verdict], never: str | None) -> None:
        themed = sum(bool(verdict.themes) for verdict in verdicts)
        print(f"{name}: {outcome(verdicts)}; {themed} with a theme", flush=True)
        if any(verdict.verdict == never for verdict in verdicts):
            missed.append(name)

    for has_control in (True, False):
        print("With a control" if has_control else "With no control")
        for name, file, share, never in (
            ("equal", "clone", 0, "wait"),
            ("reworded", "reworded", 1, "fail"),
            ("nonsense", "nonsense", 1, "pass"),
            ("nonsense in a fifth", "nonsense", 0.2, "pass"),
            ("a refusal in 5%", "refusal", 0.05, None),
        ):
            runs = (recorded_traffic(file, share, s, has_control=has_control) for s in seeds)
            verdicts = [first_decision(itertools.islice(run, MOST), EVERY) for run in runs]
            report(f"  recorded, {name}", verdicts, never)
        for name, harm in {"equal": None, **HARMS}.items():
            runs = (shop_traffic(harm, 0.03, s, MOST, has_control=has_control) for s in seeds)
            title = f"  scripted, {name}{' in 3%' * bool(harm)}"
            report(title, [first_decision(run, EVERY) for run in runs], None if harm else "wait")
    if missed:
        sys.exit(f"missed: {', '.join(name.strip() for name in missed)}")


if __name__ == "__main__":
    main(range(int(sys.argv[1]) if sys.argv[1:] else 20))
