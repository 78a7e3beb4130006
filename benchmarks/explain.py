"""How often `explain` finds the cause among eight changes, and for how many tokens.

The peer puts back each change alone, 40 replays each, and blames those whose drop has p < 0.05.
"""

import asyncio
import random
import statistics
import sys

from harness.eight_changes import MARKS, SimulatedReplays
from shadowlane.explain.search import chance_of
from shadowlane.verdict.causes import Frequency

# The sizes of the guilty groups, the rates with and without them, and whether code is at fault.
CASES = {
    "one change, 75% against 3%": ([1], 0.75, 0.03, False),
    "one change, 50% against 15%": ([1], 0.5, 0.15, False),
    "one change, 20% against 2%": ([1], 0.2, 0.02, False),
    "two that only harm together": ([2], 0.75, 0.03, False),
    "two that each harm alone": ([1, 1], 0.75, 0.03, False),
    "code": ([], 0.75, 0.03, True),
    "noise, 30%": ([], 0.3, 0.3, False),
}


async def one_at_a_time(world):
    async def frequency(kept):
        return Frequency(sum(await world.replay(kept, 0, 40)), 40)

    everything = frozenset(range(len(world.changes)))
    usual = await frequency(everything)
    return [n for n in everything if chance_of(usual, await frequency(everything - {n})) < 0.05]


async def main(seeds):
    print("| cause | right | blames another | median tokens | replays | peer: right | tokens |")
    print("|---|---|---|---|---|---|---|")
    for name, (sizes, harm, noise, in_code) in CASES.items():
        right = wrong = peer_right = 0
        spent, replays, peer_spent = [], [], []
        for seed in range(seeds):
            names = random.Random(f"guilty/{seed}").sample(sorted(MARKS), sum(sizes))
            guilty = [names] if sizes == [2] else [[each] for each in names]
            world, other = (SimulatedReplays(seed, guilty, harm, noise, in_code) for _ in range(2))
            found = await world.search().run()
            groups = sorted(sorted(world.names(cause.changes)) for cause in found.causes)
            outcome = "changes" if names else "code" if in_code else "noise"
            right += found.outcome == outcome and groups == sorted(map(sorted, guilty))
            wrong += any({*group} - {*names} for group in groups)
            peer_right += other.names(await one_at_a_time(other)) == {*names}
            spent.append(world.tokens)
            replays.append(world.replays)
            peer_spent.append(other.tokens)
        middle = [f"{statistics.median(each):,.0f}" for each in (spent, replays, peer_spent)]
        shares = [f"{each / seeds:.1%}" for each in (right, wrong, peer_right)]
        print("|", " | ".join([name, *shares[:2], *middle[:2], shares[2], middle[2]]), "|")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 200))
