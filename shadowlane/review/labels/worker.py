"""Offers each comparison that differs to the pools that pairs are drawn from."""

import time

import structlog

from diffing import CaptureEvidence
from shadow_core.errors import RecordError
from shadow_store import StoreError
from shadow_worker.participants import Compared, Participant
from shadowlane.config import Store
from shadowlane.review.labels.pools import Pools
from shadowlane.review.labels.sampling import offers_of

log = structlog.get_logger()


class PairKeeper:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pools = Pools(store.link)

    async def after_comparison(self, compared: Compared) -> None:
        if compared.evidence:
            try:
                await self.offer(compared.evidence, compared.pair_id, compared.stored)
            except (RecordError, StoreError) as error:
                log.warning("not_kept_for_labels", run_id=compared.mirrored.id, error=str(error))

    async def offer(self, evidence: CaptureEvidence, pair_id: str, stored: bytes) -> None:
        """`stored` is the comparison's JSON, as it was recorded."""
        idle = self._store.config.worker.conversation_idle
        ready = time.time() + (idle if evidence.conversation else 0)
        about = evidence.comparison.id, evidence.conversation
        for offer in offers_of(evidence, pair_id):
            if await self._pools.would_take(pair_id, offer, ready):
                await self._pools.offer(pair_id, offer, ready, *about, stored)

    async def tidy(self) -> None:
        await self._pools.tidy()


def participant(store: Store) -> Participant:
    return PairKeeper(store)
