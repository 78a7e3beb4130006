"""Chooses the conversations to replay, and plans the pace again as the verdict moves."""

import time

import structlog

from shadow_core.errors import ShadowlaneError
from shadow_core.traffic import Mirrored
from shadow_store.link import keep_trying
from shadow_worker.participants import Compared, Participant
from shadowlane.config import Store
from shadowlane.pacing.plan import planned_rate
from shadowlane.pacing.store import Paces
from shadowlane.verdict.live import assess

log = structlog.get_logger()

_PLAN_SECONDS = 1.0


class Pacer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._paces = Paces(store.link)
        self._plan_due = 0.0

    async def after_comparison(self, compared: Compared) -> None:
        """Nothing: how a conversation went has no part in whether it is replayed."""

    async def chooses(self, mirrored: Mirrored) -> bool:
        if not self._store.config.mirror.is_paced:
            return True
        if time.monotonic() >= self._plan_due:
            self._plan_due = time.monotonic() + _PLAN_SECONDS
            try:
                await self._plan()
            except ShadowlaneError as error:  # the last plan stands
                log.warning("pace_not_planned", error=str(error))
        request = mirrored.conversation, mirrored.id, mirrored.at
        return await keep_trying(lambda: self._paces.choose(*request))

    async def _plan(self) -> None:
        store = self._store
        if not await store.status.lease("pace", _PLAN_SECONDS * 0.9):
            return
        assessment = await assess(store, shadow_only=True)
        if pair_id := assessment.pair_id:
            pace = await self._paces.read(assessment.evidence)
            rate = planned_rate(assessment.verdict, pace.progress, store.config.gate)
            await self._paces.set_rate(pair_id, rate)


def participant(store: Store) -> Participant:
    return Pacer(store)
