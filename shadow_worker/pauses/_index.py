"""The pauses among captures that are all known beforehand, as a backtest's are."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from shadow_core.capture import Captured
from shadow_worker.pauses._marks import marks_of

_MOST_TO_A_MARK = 20


class PauseIndex:
    may_grow = False

    def __init__(self, read: Callable[[str], Captured | None]) -> None:
        """`read` gives a capture by its id."""
        self._read = read
        self._marked: dict[str, list[tuple[str, float]]] = defaultdict(list)

    def add(self, capture: Captured) -> None:
        for mark in marks_of(capture):
            if len(self._marked[mark]) < _MOST_TO_A_MARK:
                self._marked[mark].append((capture.mirrored.id, capture.mirrored.at))

    async def marked(self, marks: Sequence[str]) -> list[tuple[str, float]]:
        return [each for mark in marks for each in self._marked.get(mark, ())]

    async def get(self, capture_id: str) -> Captured | None:
        return self._read(capture_id)
