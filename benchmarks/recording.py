"""What recording costs a primary: `python -m benchmarks.recording`.

Each figure is CPU time, the median of interleaved rounds. The peer is the least that any recorder
does: `json.dumps` of the same arguments and result.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import pydantic

import dryrun
from dryrun.runtime._recorder import Recorder, recording
from shadow_core.replay import RunBatch

ROUNDS = 15
CALLS_PER_ROUND = 600


class Item(pydantic.BaseModel):
    sku: str
    name: str
    quantity: int
    price: float


class Order(pydantic.BaseModel):
    id: str
    status: str
    items: list[Item]


def order(items):
    lines = [
        Item(sku=f"SKU-{n:06}", name=f"Shoe {n}", quantity=1, price=59.9) for n in range(items)
    ]
    return Order(id="A-1001", status="paid", items=lines)


# name, result, calls in a run
CASES = [
    ("1 KB of text", order(14).model_dump_json(), 10),
    ("1 KB dict", order(14).model_dump(), 10),
    ("1 KB pydantic model", order(14), 10),
    ("1 KB dict, 100 calls a run", order(14).model_dump(), 100),
    ("10 KB dict", order(140).model_dump(), 10),
]


def microseconds(work):
    started = time.process_time()
    work()
    return (time.process_time() - started) * 1e6 / CALLS_PER_ROUND


def measure(result, calls_per_run):
    def get_order(order_id: str, detailed: bool = True):
        return result

    tool, runs = dryrun.read(get_order), []

    def unsampled():
        for _ in range(CALLS_PER_ROUND):
            tool("A-1001")

    def recorded():
        for _ in range(CALLS_PER_ROUND // calls_per_run):
            with recording(Recorder("run")) as recorder:
                for _ in range(calls_per_run):
                    tool("A-1001")
            runs.append(recorder.close())

    def exported():
        RunBatch(runs).to_json()
        runs.clear()

    def peer():
        for _ in range(CALLS_PER_ROUND):
            json.dumps([{"order_id": "A-1001"}, result], default=pydantic.BaseModel.model_dump)

    works = (unsampled, recorded, exported, peer)
    rounds = [[microseconds(work) for work in works] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def import_milliseconds():
    code = "from time import process_time as t; s = t(); import {}; print((t() - s) * 1e3)"
    with tempfile.TemporaryDirectory() as cache:
        # An installed package has its bytecode; here the first round writes it.
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}

        def once(module):
            command = [sys.executable, "-c", code.format(module)]
            return float(subprocess.check_output(command, env=env))

        rounds = [[once("dryrun"), once("httpx")] for _ in range(6)][1:]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main():
    print(
        f"{'µs a call':28}{'unsampled':>10}{'recorded':>10}{'exporter':>10}{'peer':>8}{'ratio':>7}"
    )
    for name, result, calls_per_run in CASES:
        unsampled, recorded, exported, peer = measure(result, calls_per_run)
        figures = f"{unsampled:10.1f}{recorded:10.1f}{exported:10.1f}{peer:8.1f}"
        print(f"{name:28}{figures}{recorded / peer:7.1f}")
    ours, theirs = import_milliseconds()
    print(f"import dryrun: {ours:.0f} ms, {ours / theirs:.1f} times import httpx ({theirs:.0f} ms)")


if __name__ == "__main__":
    main()
