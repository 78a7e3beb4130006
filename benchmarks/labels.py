"""How many labels a verdict takes on recorded answers, read after every label."""

import argparse
import statistics
from collections import Counter

from harness.labelled_traffic import Review, answers, preferences
from shadowlane.review.labels.offline import LabelsFile

MOST = 300  # labels, after which a run counts as undecided
TRAFFICS = 5  # ways of dealing out the answers; each seed draws its own pairs from one of them


def on_answers(name, *mix):
    return lambda seed: Review(answers(name, seed % TRAFFICS if mix else 0, *mix), seed)


def on_preferences(name, wins, model=None, trusted=False, **limits):
    """`trusted`: by GPT-4's work on an earlier candidate, of which 60 pairs were labelled."""

    def review(seed):
        file = LabelsFile()
        if trusted:
            earlier = preferences("natural", -1, 0.5, "GPT-4")
            Review(earlier, -seed - 1, True, file, judge=None, labels=0.01).label(60)
        traffic = preferences(name, seed % TRAFFICS, wins, model)
        return Review(traffic, seed, bool(model), file, **limits)

    return review


ROWS = {
    "nonsense": on_answers("nonsense"),
    "nonsense in a fifth, the rest equal": on_answers("nonsense", 0.2, "base"),
    "wins 65%": on_preferences("natural", 0.65),
    "wins 35%": on_preferences("natural", 0.35),
    "wins 35%, GPT-4": on_preferences("natural", 0.35, "GPT-4"),
    "wins 35%, adversarial ChatGPT": on_preferences("adversarial", 0.35, "ChatGPT"),
    "reworded": on_answers("reworded"),
    "nonsense in a fifth, the rest redrawn": on_answers("nonsense", 0.2),
    "wins 65%, trusted GPT-4": on_preferences("natural", 0.65, "GPT-4", True),
    "wins 35%, adversarial ChatGPT, trusted": on_preferences("adversarial", 0.35, "ChatGPT", True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    options = parser.parse_args()
    print("| candidate | pass | fail | median labels | 90th percentile |\n|---|---|---|---|---|")
    for name in options.rows:
        ends, labels = Counter(), []
        for seed in range(options.seeds):
            review = ROWS[name](seed)
            ends[end := review.label(MOST).verdict] += 1
            labels.append(review.labels if end != "wait" else float("inf"))
        middle, high = statistics.median(labels), sorted(labels)[int(0.9 * len(labels))]
        shares = (f"{ends[end] / options.seeds:.0%}" for end in ("pass", "fail"))
        counts = (f"{each:g}" if each <= MOST else "undecided" for each in (middle, high))
        print(f"| {name} | {' | '.join((*shares, *counts))} |", flush=True)


if __name__ == "__main__":
    main()
