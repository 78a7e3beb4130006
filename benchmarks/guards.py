"""What the guards cost: `python -m benchmarks.guards`.

Each figure is the client's CPU time for one read on loopback, the median of interleaved rounds.
The peer is the same read in a process that never calls `dryrun.instrument()`.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from harness import servers
from harness.processes import ROOT, Processes, clean_environment, free_port

ROUNDS = 41
READS_PER_ROUND = 40
SIDES = ("without", "live", "shadow")


def reads(ports):
    import psycopg
    import psycopg2
    import pymongo
    import pymysql
    import redis

    url = f"postgresql://postgres@{servers.HOST}:{ports['postgres']}/postgres"
    alone, together = psycopg.connect(url, autocommit=True), psycopg.connect(url)
    older = psycopg2.connect(url).cursor()
    mysql = pymysql.connect(host=servers.HOST, port=ports["mysql"], user="root").cursor()
    cache = redis.Redis(servers.HOST, ports["redis"])
    orders = pymongo.MongoClient(servers.HOST, ports["mongo"]).shop.orders
    query = "SELECT 1 WHERE 7 = %s"
    return {
        "psycopg, autocommit": lambda: alone.execute(query, [7]).fetchone(),
        "psycopg, in a transaction": lambda: together.execute(query, [7]).fetchone(),
        "psycopg2, in a transaction": lambda: older.execute(query, [7]),
        "PyMySQL": lambda: mysql.execute("SELECT %s", [7]),
        "redis-py": lambda: cache.get("order"),
        "PyMongo": lambda: orders.find_one({"id": 7}),
    }


def serve_rounds(side, ports):
    """One round for each line of input."""
    if side != "without":
        import dryrun

        dryrun.instrument()
    measured = reads(ports)
    for _line in sys.stdin:
        microseconds = {}
        for name, read in measured.items():
            started = time.thread_time()
            for _ in range(READS_PER_ROUND):
                read()
            microseconds[name] = (time.thread_time() - started) / READS_PER_ROUND * 1e6
        print(json.dumps(microseconds), flush=True)


def start(side, ports):
    return subprocess.Popen(
        [sys.executable, "-m", "benchmarks.guards", side, json.dumps(ports)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=clean_environment({"SHADOWLANE_MODE": "shadow" if side == "shadow" else "live"}),
        cwd=ROOT,
        text=True,
    )


def main():
    # What a round trip costs depends on whether both ends share a core, so they always do.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with contextlib.ExitStack() as stack:
        starts = {"postgres": servers.postgres, "mysql": servers.mariadb, "mongo": servers.mongodb}
        ports = {name: stack.enter_context(server()) for name, server in starts.items()}
        ports["redis"] = free_port()
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(Processes(folder)).valkey(ports["redis"])
        clients = {side: stack.enter_context(start(side, ports)) for side in SIDES}
        rounds = {side: [] for side in SIDES}
        for side in SIDES * ROUNDS:
            print(file=clients[side].stdin, flush=True)
            rounds[side].append(json.loads(clients[side].stdout.readline()))
    print("| read | without dryrun | live | shadow |\n|---|---|---|---|")
    for name in rounds["without"][0]:
        peer, live, shadow = (statistics.median(r[name] for r in rounds[side]) for side in SIDES)
        print(f"| {name} | {peer:.0f} µs | {live / peer:.2f}× | {shadow / peer:.2f}× |")


if __name__ == "__main__":
    if sys.argv[1:]:
        serve_rounds(sys.argv[1], json.loads(sys.argv[2]))
    else:
        main()
