"""Holds an archive to its age and size, and merges its small files."""

import itertools
import time
from collections.abc import Sequence

from shadow_core.errors import RecordError
from shadow_store.archive._archive import CAPTURES, ERASURES, Archive
from shadow_store.archive.files import FULL_BYTES, ArchiveFile, Batch

_MOST_SPAN = 3600  # seconds in a merged file, which goes only when all of it is too old
_MANY_SMALL = 32
_MOST_MERGED = 1000  # files in one round
_ERASURE_OUTLIVES = 86400


class Upkeep:
    def __init__(self, archive: Archive, max_bytes: int) -> None:
        self._archive = archive
        self._max_bytes = max_bytes
        self._unreadable: set[str] = set()

    def trim(self) -> tuple[list[ArchiveFile], int]:
        """Returns the files that stay, and how many captures went early to make room."""
        archive, oldest = self._archive, time.time() - self._archive.keep
        kept: list[ArchiveFile] = []
        size = evicted = 0
        for file in reversed(archive.files()):
            size += file.size if file.last >= oldest else 0
            if file.last >= oldest and size <= self._max_bytes:
                kept.append(file)
                continue
            archive.place.delete(CAPTURES, file.name)
            evicted += file.captures if file.last >= oldest else 0
        for name in archive.place.sizes(ERASURES):
            at = name.partition("-")[0]
            if at.isdecimal() and int(at) < oldest - _ERASURE_OUTLIVES:
                archive.place.delete(ERASURES, name)
        return kept[::-1], evicted

    def merge(self, files: Sequence[ArchiveFile]) -> None:
        """Quiet traffic gives a file for each capture, which neither compresses nor lists well."""
        span = min(_MOST_SPAN, self._archive.keep / 20)
        most_size = self._max_bytes / 20  # so that making room never takes much at once
        small = [
            file
            for file in files
            if file.plain_bytes < FULL_BYTES / 2
            and file.size < most_size / 2
            and file.name not in self._unreadable
        ]
        merged = 0
        for period, found in itertools.groupby(small, lambda file: file.first // span):
            waiting = list(found)
            if len(waiting) < _MANY_SMALL and period >= time.time() // span:
                continue
            while waiting[1:] and merged < _MOST_MERGED:
                group, plain_bytes, size = [], 0, 0
                while waiting and plain_bytes < FULL_BYTES and size < most_size:
                    group.append(waiting.pop(0))
                    plain_bytes, size = plain_bytes + group[-1].plain_bytes, size + group[-1].size
                self._merge(group)
                merged += len(group)

    def _merge(self, files: Sequence[ArchiveFile]) -> None:
        archive, batches = self._archive, {}
        for file in files:
            try:
                if batch := archive.load(file):
                    batches[file.name] = batch
            except RecordError:  # it stays as it is, for the key or release that opens it
                self._unreadable.add(file.name)
        if len(batches) > 1:
            by_id = {each.id: each for batch in batches.values() for each in batch.captures}
            archive.add(Batch([*by_id.values()], sum(each.missed for each in batches.values())))
            for name in batches:
                archive.place.delete(CAPTURES, name)
