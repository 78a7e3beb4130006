"""CPU time of the diff and of `shadowlane compare`."""

import json
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.diff_accuracy import agentevals_unordered
from diffing import RunTooLargeError, compare
from harness.run_pairs import families, pairs
from harness.runs import RUNS, TRIALS, airline_policy, made_up, transcripts
from shadow_core.config.policy import Policy
from shadow_core.run import Call
from shadowlane.transcripts._documents import plain_transcript
from shadowlane.transcripts._runs import run_of


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def typical_pair() -> None:
    """Both sides start from parsed messages, and take turns."""
    policy, peer = airline_policy(), agentevals_unordered()
    pattern = re.compile(policy.diff.error_pattern)

    def ours(a: str, b: str, task: str) -> None:
        runs = [run_of(task, plain_transcript(transcripts(name)[task]), pattern) for name in (a, b)]
        compare(*runs, None, policy)

    every = [pair[:3] for names in families(RUNS).values() for pair in pairs(names, RUNS)]
    times = [
        (cpu_seconds(partial(ours, *pair)), cpu_seconds(partial(peer, *pair, RUNS)))
        for pair in every
    ]
    own, other = (statistics.median(side) * 1000 for side in zip(*times, strict=True))
    print(
        f"median of {len(every)} pairs: {own:.2f} ms; agentevals unordered {other:.2f} ms", end=""
    )
    print(f" ({other / own:.1f} times as long)")


def long_runs() -> None:
    rng = random.Random(1)

    def few_values(_: int) -> Call:
        return Call("put", {field: rng.randrange(6) for field in "abcdef"})

    def booking(number: int) -> Call:
        arguments = {"user": f"u{number}", "seats": [rng.randrange(99) for _ in range(5)]}
        return Call("book", arguments, result={"id": f"R{rng.getrandbits(40)}"})

    shapes: dict[str, Callable[[int], Call]] = {
        "equal": lambda number: Call("put", {"n": number}),
        "one call repeated": lambda _: Call("put", {"n": 1}),
        "20 tools at random": lambda _: Call(f"t{rng.randrange(20)}", {"n": rng.randrange(5)}),
        "one tool, nothing alike": lambda _: Call("put", {"n": rng.random()}),
        "one tool, all partly alike": few_values,
        "one tool, minted ids": booking,
    }
    for name, call in shapes.items():
        a, b = (made_up(*map(call, range(1000))) for _ in range(2))
        seconds = cpu_seconds(partial(compare, a, b, None, Policy()))
        print(f"two runs of 1,000 calls, {name}: {seconds * 1000:.0f} ms")


def refusals() -> None:
    deep: list[object] = []
    for _ in range(10_000):
        deep = [deep]
    for name, run in {
        "1,000,000 calls": made_up(*[Call("put")] * 1_000_000),
        "5,000,000 values": made_up(Call("put", {"a": [0] * 5_000_000})),
        "10,000 levels": made_up(Call("put", deep)),
    }.items():
        start = time.process_time()
        try:
            compare(run, run, None, Policy())
        except RunTooLargeError as error:
            print(f"{name}: refused in {(time.process_time() - start) * 1000:.1f} ms: {error}")


def compare_command(folder: Path, conversations: int) -> float:
    paths = []
    for name in TRIALS[:3]:
        records = list(transcripts(name).values())
        lines = (json.dumps(records[n % len(records)] | {"id": n}) for n in range(conversations))
        paths.append(folder / f"{name}.jsonl")
        paths[-1].write_text("\n".join(lines))
    config = folder / "tools.yaml"
    config.write_text(airline_policy().model_dump_json(exclude_defaults=True))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "shadowlane", "compare", *paths[:2], "--control", paths[2]]
    done = subprocess.run([*command, "-c", config, "--json"], capture_output=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert json.loads(done.stdout)["compared"] == conversations
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def scaling() -> None:
    with tempfile.TemporaryDirectory() as folder:
        start, small, large = (compare_command(Path(folder), n) for n in (1, 500, 5000))
    growth = (large - start) / (small - start)
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(
        f"compare, three files: 500 conversations {small:.1f} s, 5,000 {large:.1f} s and "
        f"{memory:.0f} MiB; {growth:.1f} times after {start:.1f} s to start"
    )


if __name__ == "__main__":
    for part in (typical_pair, long_runs, refusals, scaling):
        part()
