"""How often a window has been used. Each backtest leaves an empty file, named for its window."""

import contextlib
import math
import re
import secrets
import time

from shadow_store.archive import ArchiveError
from shadow_store.archive.places import Place
from shadowlane.backtest.results import WindowFacts

_SECTION = "uses"
_NAME = re.compile(r"(\d+)-(\d+)-(\d+)-(\d+)-\w+")
_REMEMBERED_SECONDS = 366 * 86400


class Uses:
    def __init__(self, *places: Place) -> None:
        """The archive's own place comes first, so that a team counts together."""
        self._places = places

    def count(self, window: WindowFacts) -> None:
        for place in self._places:
            for found in filter(None, map(_NAME.fullmatch, place.sizes(_SECTION))):
                first, last, candidates, at = map(int, found.groups())
                if at < time.time() - _REMEMBERED_SECONDS:
                    with contextlib.suppress(ArchiveError):
                        place.delete(_SECTION, found[0])
                elif first <= window.last * 1000 and last >= window.first * 1000:
                    window.earlier_backtests += 1
                    window.earlier_candidates += candidates

    def add(self, window: WindowFacts, candidates: int) -> None:
        first, last = math.floor(window.first * 1000), math.ceil(window.last * 1000)
        name = f"{first}-{last}-{candidates}-{int(time.time())}-{secrets.token_hex(4)}"
        for place in self._places:
            with contextlib.suppress(ArchiveError):  # frozen, or only open for reading
                place.put(_SECTION, name, b"")
                return
