"""An rq worker that imports its task before it forks. Arguments: the port of Redis, and the jobs.

It prints the milliseconds of CPU that a job takes, in the worker and in the job's own process.
With PLAIN=1 it never imports `dryrun`.
"""

import json
import os
import resource
import sys
import time

import redis
import rq

if "PLAIN" in os.environ:
    read = write = entry = lambda function: function
else:
    import dryrun

    dryrun.instrument()
    read, write, entry = dryrun.read, dryrun.write, dryrun.entry


@read
def get_order(order: int) -> dict:
    return {"total": 10.0}


@write
def add_note(order: int) -> dict:
    return {"ok": True}


@entry
def task(order: int):
    get_order(order)
    add_note(order)
    return "done"


class Worker(rq.Worker):
    def subscribe(self):
        """rq's thread for commands can hold up the end of a burst for a minute."""


def cpu_ms():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages) * 1000


def main(port, count):
    connection = redis.Redis(port=port, db=1)
    queue = rq.Queue(connection=connection)

    def work(jobs):
        for order in range(jobs):
            queue.enqueue("__main__.task", order)
        before, began = cpu_ms(), time.monotonic()
        Worker([queue], connection=connection).work(burst=True, logging_level="ERROR")
        assert not queue.failed_job_registry.count
        return (cpu_ms() - before) / jobs, (time.monotonic() - began) / jobs * 1000

    work(1)
    cpu, wall = work(count)
    print(json.dumps({"cpu": cpu, "asleep": wall - cpu}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
