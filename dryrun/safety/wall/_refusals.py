"""What the wall has refused, and which run each refusal belongs to."""

import contextlib
import os
import time
from collections import Counter, deque
from typing import NamedTuple

_MAX_LISTED, _MAX_UNCLAIMED, _MAX_FOR_A_RUN, _MAX_TARGET = 50, 2000, 100, 300
_WHAT = {"connection": "a connection to", "file": "a change to", "signal": "a signal to"}
_OTHERS = f"others, past the first {_MAX_LISTED}"


class _Refusal(NamedTuple):
    kind: str
    target: str
    run: str | None  # None: C code or a child did it, and the run is not known
    at: float


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"shadowlane: {message}\n".encode(errors="backslashreplace"))


class Refusals:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._unclaimed: deque[_Refusal] = deque(maxlen=_MAX_UNCLAIMED)

    def add(self, kind: str, target: str, program: str = "", run: str | None = None) -> None:
        target = ascii(target)[1:-1] if not target.isprintable() else target
        target = target[:_MAX_TARGET]
        self._unclaimed.append(_Refusal(kind, target, run, time.monotonic()))
        if (kind, target) not in self._counts:
            if sum(each == kind for each, _ in self._counts) >= _MAX_LISTED:
                target = _OTHERS
            else:
                who = f" by {program!r}" if program else ""
                advice = "" if kind == "signal" else " If it is harmless, allow it."
                say(f"the wall refused {_WHAT[kind]} {target}{who}.{advice}")
        self._counts[kind, target] += 1

    def claim(self, run: str, started: float) -> list[tuple[str, str]]:
        """A run's own refusals, and those of unknown origin since it began."""
        mine = [
            each
            for each in self._unclaimed
            if each.run == run or (each.run is None and each.at >= started)
        ]
        for each in mine:
            self._unclaimed.remove(each)
        return list(dict.fromkeys((each.kind, each.target) for each in mine))[:_MAX_FOR_A_RUN]

    def totals(self) -> list[tuple[str, str, int]]:
        return [(kind, target, count) for (kind, target), count in self._counts.items()]
