"""Drops the examples that are past retention."""

from shadow_worker.participants import Compared, Participant
from shadowlane.config import Store
from shadowlane.examples.store import Examples


class _Tidier:
    def __init__(self, store: Store) -> None:
        self._examples = Examples(store.link)

    async def after_comparison(self, compared: Compared) -> None:
        """The worker has kept it already."""

    async def tidy(self) -> None:
        await self._examples.expire()


def participant(store: Store) -> Participant:
    return _Tidier(store)
