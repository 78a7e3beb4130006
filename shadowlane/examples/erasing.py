"""Erases the examples of a conversation, and of the cases that were exported from it."""

from collections.abc import Iterable

from shadow_store.erasing import Erasure
from shadowlane.config import Config, Store
from shadowlane.examples.files import ExampleFiles
from shadowlane.examples.records import SOURCES, Example, ExampleHead
from shadowlane.examples.store import Examples


def _is_its(example: Example | ExampleHead, requests: Iterable[str], erasure: Erasure) -> bool:
    return (
        example.conversation == erasure.conversation
        or example.case in erasure.cases
        or not erasure.requests.isdisjoint(requests)
    )


def from_files(config: Config, erasure: Erasure) -> None:
    files = ExampleFiles(config)
    for example in files.all():
        if _is_its(example, (each.id for each in example.exchanges), erasure):
            files.drop(example.id)
            erasure.erased["example"] += 1


async def from_redis(store: Store, erasure: Erasure) -> None:
    examples = Examples(store.link)
    for source in SOURCES:
        own = [h.id for h in await examples.listed(source) if _is_its(h, h.requests, erasure)]
        erasure.erased["example"] += await examples.drop(own)
