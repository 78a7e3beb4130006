"""How long a replay was kept from the CPU, by other processes and by other replays.

A shadow yields the CPU to production and gets its requests in bursts, so without this its runs
would look slower than the same code is for a user.
"""

import contextlib
import functools
import os
import time
import weakref

_THREADS = "/proc/self/task"
_LOOKS_A_SECOND = 20  # a look reads a file for each thread
# A request passes between threads, so it waits longer than any one of them. Their sum would be
# many times too much, since most of them serve other requests.
_HANDOVERS = 1.2
# With this many threads waiting for a CPU on average, they also queue behind each other's locks,
# which no counter shows. The run's time then says nothing about its code.
_STARVED_THREADS = 2


@functools.lru_cache(maxsize=1)
def _look(_tick: int) -> dict[str, float]:
    queued = {}
    for thread in os.listdir(_THREADS) if os.path.isdir(_THREADS) else ():
        with contextlib.suppress(OSError), open(f"{_THREADS}/{thread}/schedstat", "rb", 0) as file:
            queued[thread] = int(file.read(100).split()[1]) / 1e9
    return queued


def _queued_seconds() -> dict[str, float]:
    """By thread: the time for which it was ready and had no CPU. Only Linux tells."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        return _look(int(time.monotonic() * _LOOKS_A_SECOND))
    return {}


_running: "weakref.WeakSet[StallWatch]" = weakref.WeakSet()


class StallWatch:
    def __init__(self) -> None:
        _running.add(self)
        self._beside = len(_running)
        self._began = time.monotonic()
        self._queued, self._cpu = _queued_seconds(), time.process_time()

    def stop(self) -> float:
        replays = max(self._beside, len(_running))
        _running.discard(self)
        queued = [now - self._queued.get(thread, 0) for thread, now in _queued_seconds().items()]
        if sum(queued) > _STARVED_THREADS * (seconds := time.monotonic() - self._began):
            return seconds
        # Replays share one interpreter, so each has waited for the others' part of it.
        shared = (time.process_time() - self._cpu) * (1 - 1 / replays)
        return _HANDOVERS * max(queued, default=0.0) + shared
