"""How many labels a verdict takes on recorded answers, read after every label."""

import argparse
import statistics
from collections import Counter

from harness.labelled_traffic import Review, answers, preferences
from shadowlane.review.labels.offline import LabelsFile

MOST = 400  # labels, after which a run counts as undecided


def by_people(traffic):
    return lambda seed: Review(traffic(seed), seed)


def with_judge(name, wins, judge, count=None, trusted=False, **limits):
    def review(seed):
        file = LabelsFile()
        if trusted:  # by its work on an earlier candidate, with 100 labels
            earlier = preferences("natural", -seed - 1, 0.5, "GPT-4")
            Review(earlier, -seed - 1, True, file, judge=None, labels=0.01).label(100)
        return Review(preferences(name, seed, wins, judge, count), seed, True, file, **limits)

    return review


ROWS = {
    "nonsense": by_people(lambda seed: answers("nonsense", seed)),
    "nonsense in a fifth, the rest equal": by_people(lambda s: answers("nonsense", s, 0.2, "base")),
    "nonsense in a fifth, the rest redrawn": by_people(lambda seed: answers("nonsense", seed, 0.2)),
    "reworded": by_people(lambda seed: answers("reworded", seed)),
    "wins 65%": by_people(lambda seed: preferences("natural", seed, 0.65)),
    "wins 45%, at the limit": by_people(lambda seed: preferences("natural", seed, 0.45)),
    "wins 35%": by_people(lambda seed: preferences("natural", seed, 0.35)),
    "wins 35%, GPT-4": with_judge("natural", 0.35, "GPT-4"),
    "wins 35%, GPT-4 only helps": with_judge("natural", 0.35, "GPT-4", judge=None),
    "wins 35%, adversarial ChatGPT": with_judge("adversarial", 0.35, "ChatGPT"),
    "wins 35%, adversarial ChatGPT, trusted": with_judge("adversarial", 0.35, "ChatGPT", 600, True),
    "wins 45%, trusted GPT-4": with_judge("natural", 0.45, "GPT-4", trusted=True, judge=None),
    "wins 65%, trusted GPT-4": with_judge("natural", 0.65, "GPT-4", trusted=True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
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
