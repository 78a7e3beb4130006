"""Erases a conversation from the archive, the kept replays and labels, and sent backtests."""

import contextlib
import json
import time

from shadow_store.archive import Scan, has_archive, open_archive
from shadow_store.erasing import Erasure, swap
from shadowlane.backtest.kept import KeptReplays, kept_path, labels_path
from shadowlane.config import Config, Store
from shadowlane.review.labels.offline import LabelsFile


def from_files(config: Config, erasure: Erasure) -> None:
    if kept_path(config).exists():
        with contextlib.closing(KeptReplays(config)) as kept:
            erasure.erased["kept replay"] += kept.erase({erasure.conversation: time.time()})
    erasure.erased["label"] += LabelsFile(labels_path(config)).erase(erasure.conversation)
    if has_archive(config):
        scan = Scan()
        removed = open_archive(config).erase(erasure.conversation, scan)
        erasure.requests |= removed
        erasure.erased["capture"] += len(removed)
        erasure.failures += scan.describe_problems()


async def from_redis(store: Store, erasure: Erasure) -> None:
    for id, before in (await store.link.hash("backtests")).items():
        result = json.loads(before)
        if (kept := erasure.without(result)) != result:
            for candidate in kept["candidates"]:
                candidate["changed"] = None  # a prompt may have quoted the user
            await swap(store.link, "backtests", id, before, json.dumps(kept))
