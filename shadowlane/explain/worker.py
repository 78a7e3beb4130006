"""Notes what changed, from the comparisons whose model requests have not been seen lately."""

import asyncio
import time
from collections.abc import Hashable

import structlog

from shadow_store import StoreError
from shadow_store.stored import redactor_of
from shadow_worker.participants import Compared, Participant
from shadowlane.config import Store
from shadowlane.explain.store import Explanations
from shadowlane.verdict.changes import sighting_of, variant_of

log = structlog.get_logger()

_MOST_IN_A_MINUTE = 30  # where a prompt holds the user's name, every request is a new one


class ChangeWatch:
    def __init__(self, store: Store) -> None:
        self._config = store.config
        self._explanations = Explanations(store.link)
        self._seen: set[Hashable] = set()
        self._period: tuple[str, float] | None = None

    async def after_comparison(self, compared: Compared) -> None:
        primary, candidate = compared.primary, compared.candidate
        if not (primary.requests and candidate.requests):
            return
        if (period := (compared.pair_id, time.monotonic() // 60)) != self._period:
            self._period, self._seen = period, set()
        variant = variant_of(primary, candidate)
        if variant in self._seen or len(self._seen) >= _MOST_IN_A_MINUTE:
            return
        self._seen.add(variant)
        try:
            parts = primary, candidate, compared.control, redactor_of(self._config)
            sighting = await asyncio.to_thread(sighting_of, *parts)
            await self._explanations.add_sighting(compared.pair_id, sighting)
        except Exception as error:  # the comparison is recorded, and must not be tried again
            expected = isinstance(error, StoreError)
            log.warning("changes_not_noted", error=str(error), exc_info=not expected)


def participant(store: Store) -> Participant:
    return ChangeWatch(store)
