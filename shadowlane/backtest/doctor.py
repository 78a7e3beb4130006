"""What `doctor` says of the archive."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from shadow_core.errors import RecordError, ShadowlaneError
from shadow_store.archive import open_archive
from shadow_store.archive_queue import ArchiveQueue
from shadowlane.backtest._notes import counted, moment
from shadowlane.config import Config, Store


async def lines(config: Config) -> AsyncIterator[tuple[str, str, str]]:
    if config.archive is None:
        return
    try:
        found = await asyncio.to_thread(lambda: list(_files(config)))
    except ShadowlaneError as error:
        found = [("problem", str(error))]
    with contextlib.suppress(ShadowlaneError):  # Redis has a line of its own
        found += [each async for each in _workers(config)]
    if config.mirror.conversation == ["none"]:
        lack = "`archive erase` cannot find a user's web requests"
        found.append(("note", f"mirror.conversation is none, so {lack}"))
    for level, text in found:
        yield level, "archive", text


def _files(config: Config) -> Iterator[tuple[str, str]]:
    """Opens only the oldest and the newest file, which is enough to try the keys."""
    archive = open_archive(config)
    if config.redis_url or (config.archive and config.archive.url):
        archive.keys()  # a worker makes none here, and does not start without one
    if not (files := archive.files()):
        yield "ok", f"{archive}, which has no captures yet"
        return
    for file in dict.fromkeys((files[-1], files[0])):
        try:
            archive.load(file)
        except RecordError as error:
            yield "problem", f"{file.name}: {error}. `shadowlane archive` tries every file"
            return
    kept = counted(sum(file.captures for file in files), "capture")
    yield "ok", f"{archive}, with {kept} up to {moment(max(file.last for file in files))} UTC"


async def _workers(config: Config) -> AsyncIterator[tuple[str, str]]:
    async with Store(config) as store:
        status = await ArchiveQueue(store.link).status()
    if status.problem:
        yield "problem", f"workers cannot write, and {status.waiting:,} wait: {status.problem}"
    for reason, count in status.missed.items():
        yield "note", f"it has missed {counted(count, 'capture')}, as {reason}"
    if status.evicted:
        yield "note", f"{counted(status.evicted, 'capture')} went early: raise archive.max_bytes"
