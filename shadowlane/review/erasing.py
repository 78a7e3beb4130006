"""Erases a conversation's labels, drawn pairs and the judge's reasons."""

from shadow_store.erasing import Erasure
from shadow_store.types import TimedSet
from shadowlane.config import Store
from shadowlane.review.labels.sent import Sent
from shadowlane.review.labels.store import Labels


async def from_redis(store: Store, erasure: Erasure) -> None:
    link, labels = store.link, Labels(store.link)
    # A backtest's pairs may be all that still names its requests.
    for id in await labels.pools.of_conversation(erasure.conversation):
        if stored := await labels.pools.kept(id):
            erasure.requests.add(stored.id)
    erasure.erased["labelled or drawn pair"] += await labels.erase(erasure.conversation)
    for pair_id in await TimedSet(link, "review", "versions").newest():
        await Sent(link).erase(pair_id, erasure)
