"""A replay tells the time that it lost to the machine from the time that it took itself."""

import os
import subprocess
import sys
import time

import pytest

from dryrun.runtime._stalls import StallWatch

CONTESTED = """
import os, subprocess, sys, time
from dryrun.runtime._stalls import StallWatch
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
spin = "import time; print(flush=True); end = time.time() + 20\\nwhile time.time() < end: pass"
rival = subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE)
rival.stdout.readline()
watch, began, cpu = StallWatch(), time.monotonic(), time.process_time()
while time.monotonic() < began + 0.6: pass
print(watch.stop(), time.monotonic() - began - (time.process_time() - cpu))
rival.kill()
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="only Linux tells")
def test_the_wait_for_a_contested_cpu_is_a_stall():
    said = subprocess.run([sys.executable, "-c", CONTESTED], capture_output=True, check=True)
    stalled, lost = map(float, said.stdout.split())
    assert stalled > lost / 2 > 0


def test_a_replays_own_work_is_no_stall_but_that_of_the_others_is(monkeypatch):
    cpu = iter([0, 2, 2, 2, 4, 4])
    monkeypatch.setattr("dryrun.runtime._stalls._queued_seconds", dict)
    monkeypatch.setattr("dryrun.runtime._stalls._running", set())
    monkeypatch.setattr(time, "process_time", lambda: next(cpu))
    assert StallWatch().stop() == 0
    together = StallWatch(), StallWatch()
    assert [each.stop() for each in together] == [1, 1]


@pytest.mark.parametrize(("threads", "expected"), [(4, 1.2 * 3), (40, 10)])
def test_a_replay_among_many_starved_threads_is_all_stall(monkeypatch, threads, expected):
    waits = iter([{}, dict.fromkeys(range(threads), 3)])
    monkeypatch.setattr("dryrun.runtime._stalls._queued_seconds", lambda: next(waits))
    monkeypatch.setattr("dryrun.runtime._stalls._running", set())
    watch = StallWatch()
    watch._began -= 10
    assert watch.stop() == pytest.approx(expected, abs=1)
