"""Archives captures through a worker, and backtests them: `python -m benchmarks.backtest`."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from harness.order_traffic import order_capture
from harness.processes import Processes, clean_environment, free_port
from shadow_store.archive import open_archive
from shadow_store.archive_queue import ArchiveQueue
from shadowlane.config import Store, load_config

KEY = {"SHADOWLANE_ARCHIVE_KEY": "only for this benchmark"}
BATCH = 500


async def send(config, count):
    async with Store(config) as store:
        queue = ArchiveQueue(store.link)
        for start in range(0, count, BATCH):
            captures = [order_capture(n, turns=4) for n in range(start, min(start + BATCH, count))]
            await store.runs.put([each.primary for each in captures])
            await store.backlog.publish("benchmark", start, [e.mirrored for e in captures], {})
            while (await store.backlog.ledger()).pending > BATCH:
                await asyncio.sleep(0.05)
        while (status := await queue.status()).written + sum(status.missed.values()) < count:
            await asyncio.sleep(0.1)
        assert not status.missed, status


def used(pid):
    """CPU seconds and peak megabytes of a child, once it has ended."""
    _, _, usage = os.wait4(pid, 0)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def measure(count):
    with tempfile.TemporaryDirectory() as folder, Processes(folder) as processes:
        redis, *ports = (free_port() for _ in range(4))
        primary, candidate, control = (f"http://127.0.0.1:{port}" for port in ports)
        path = Path(folder, "shadowlane.yaml")
        settings = {"name": "orders", "primary": {"url": primary}, "archive": {}}
        settings |= {"redis_url": f"redis://127.0.0.1:{redis}", "data_dir": f"{folder}/data"}
        path.write_text(json.dumps(settings))
        config = load_config(path)
        valkey = processes.valkey(redis)
        worker = processes.shadowlane("worker", env=KEY | {"SHADOWLANE_LOG_LEVEL": "error"})
        asyncio.run(send(config, count))
        psutil.Process(worker.pid).terminate()
        archiving = used(worker.pid)
        valkey.kill()
        size = sum(file.size for file in open_archive(config).files())
        for port, version in zip(ports[1:], ("v2", "v1"), strict=True):
            env = {"SHADOWLANE_MODE": "shadow", "SHADOWLANE_VERSION": version}
            processes.asgi("harness.order_agent:app", port, env, walled=True).wait_for_port(port)
        row = f"| {count:,} | {size / count:.0f} | {archiving[0]:.1f} s, {archiving[1]:.0f} MB"
        print(row, file=sys.stderr, flush=True)  # progress
        for flags in ([], ["--all", "--fresh"]):
            command = ["backtest", "--candidate", candidate, "--control", control, "--json", *flags]
            with tempfile.TemporaryFile() as output:
                child = subprocess.Popen(
                    [sys.executable, "-m", "shadowlane", *command],
                    cwd=folder,
                    env=clean_environment(KEY),
                    stdout=output,
                    stderr=subprocess.DEVNULL,
                )
                seconds, megabytes = used(child.pid)
                output.seek(0)
                (result,) = json.load(output)["candidates"]
            assert result["verdict"] == "pass" and (not flags or result["compared"] == count), (
                result
            )
            row += f" | {seconds:.1f} s, {megabytes:.0f} MB"
            print(row, file=sys.stderr, flush=True)
        return row + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    counts = parser.parse_args().counts
    print(f"One capture is {len(order_capture(0).pack())} bytes before compression.")
    print("| captures | bytes each | archiving | backtest to a verdict | backtest of all |")
    for count in counts:
        started = time.monotonic()
        print(measure(count), f"({time.monotonic() - started:.0f} s in all)", flush=True)


if __name__ == "__main__":
    main()
