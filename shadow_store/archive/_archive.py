import functools
import json
import math
import secrets
import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from shadow_core.errors import ConfigError, RecordError
from shadow_store.archive.files import FULL_BYTES, ArchiveFile, Batch, Filed, name_for, parse_name
from shadow_store.archive.keys import Keys, find_keys
from shadow_store.archive.places import (
    FROZEN_MARK,
    ArchiveError,
    BucketPlace,
    FolderPlace,
    FrozenPlace,
    Place,
    whole_file,
)
from shadow_store.config import ArchiveConfig, ServiceConfig

CAPTURES, ERASURES = "captures", "erased"
_COMPRESSION = 6


@dataclass
class Scan:
    """What one pass over the archive met besides the captures."""

    files: int = 0
    size: int = 0
    missed: int = 0  # captures that never reached a file
    problems: dict[str, str] = field(default_factory=dict)  # by file: why it did not open
    unreadable: int = 0  # captures in those files

    def describe_problems(self) -> list[str]:
        """One line for each cause, since a wrong key is the same for thousands of files."""
        by_cause: dict[str, list[str]] = {}
        for name, cause in self.problems.items():
            by_cause.setdefault(cause, []).append(name)
        return [
            f"{', '.join(names[:3])}{f' and {len(names) - 3:,} more' if names[3:] else ''}: {cause}"
            for cause, names in by_cause.items()
        ]


class Archive:
    def __init__(self, place: Place, keys: Callable[[], Keys], keep: float = math.inf) -> None:
        self.place = place
        self.keep = keep
        self.keys = functools.cache(keys)  # an empty archive needs none
        self._erased: dict[str, float] = {}
        self._erasures_read: set[str] = set()

    def __str__(self) -> str:
        return str(self.place)

    def files(self) -> list[ArchiveFile]:
        """The oldest first."""
        named = (parse_name(*each) for each in self.place.sizes(CAPTURES).items())
        return sorted(filter(None, named))

    def read(
        self, since: float = 0, until: float = math.inf, scan: Scan | None = None
    ) -> Iterator[Filed]:
        """The captures of a window, one file at a time. One may come twice.

        A file that does not open is named in `scan`, and the others are still read.
        """
        scan = scan or Scan()
        self.erased(scan)
        for _, batch in self._batches(max(since, time.time() - self.keep), until, scan):
            yield from (each for each in self._wanted(batch) if since <= each.at <= until)

    def add(self, batch: Batch) -> int:
        """Write one file, without what is erased or too old. Returns its size."""
        if not (captures := self._wanted(batch)):
            return 0
        name, sealed = name_for(captures), self._sealed(Batch(captures, batch.missed))
        self.place.put(CAPTURES, name, sealed)
        # An erasure that began before the file appeared may not have seen it.
        self.erased()
        if any(map(self._is_erased, captures)):
            size = self.add(batch)
            self.place.delete(CAPTURES, name)
            return size
        return len(sealed)

    def load(self, file: ArchiveFile) -> Batch | None:
        """None if it has gone. Raises RecordError if it does not open."""
        sealed = self.place.get(CAPTURES, file.name)
        return None if sealed is None else Batch.from_bytes(self.keys().unseal(sealed))

    def erase(self, conversation: str, scan: Scan) -> set[str]:
        """Remove a conversation's captures up to now, and return the ids of those in files.

        A note of it comes first, which also stops those that are still on their way to a file.
        """
        self._refuse_a_wrong_key()
        now = time.time()
        note = json.dumps({"conversation": conversation, "at": now}).encode()
        self.place.put(ERASURES, f"{int(now)}-{secrets.token_hex(8)}", self.keys().seal(note))
        self.erased(scan)
        removed: set[str] = set()
        for file, batch in self._batches(0, now, scan):
            if found := [each for each in batch.captures if self._is_erased(each)]:
                self.add(batch)
                self.place.delete(CAPTURES, file.name)
                removed.update(each.id for each in found if each.conversation == conversation)
        return removed

    def erased(self, scan: Scan | None = None) -> dict[str, float]:
        """When each erased conversation was last erased."""
        for name in self.place.sizes(ERASURES).keys() - self._erasures_read:
            try:
                if name.partition("-")[0].isdecimal() and (note := self.place.get(ERASURES, name)):
                    found = json.loads(self.keys().unseal(note))
                    before = self._erased.get(found["conversation"], 0)
                    self._erased[found["conversation"]] = max(before, found["at"])
                self._erasures_read.add(name)
            except RecordError as error:
                if scan is not None:
                    scan.problems[f"{ERASURES}/{name}"] = str(error)
        return self._erased

    def freeze(self, path: Path, since: float, until: float, scan: Scan) -> int:
        """Write a window to one file, under the same key. Returns how many captures it holds."""
        seen: set[str] = set()
        try:
            with whole_file(path) as file, zipfile.ZipFile(file, "w") as frozen:
                frozen.writestr(FROZEN_MARK, "")
                batch, size, missed = Batch(), 0, 0

                def flush() -> None:
                    batch.missed = scan.missed - missed
                    frozen.writestr(f"{CAPTURES}/{name_for(batch.captures)}", self._sealed(batch))

                for each in self.read(since, until, scan):
                    if each.id in seen:
                        continue
                    if size >= FULL_BYTES:
                        flush()
                        batch, size, missed = Batch(), 0, scan.missed
                    seen.add(each.id)
                    batch.captures.append(each)
                    size += len(each.packed)
                if not seen:
                    why = "; ".join(scan.describe_problems()) or "it has no capture in that window"
                    raise ArchiveError(f"nothing to freeze in {self}: {why}")
                flush()
        except OSError as error:
            raise ArchiveError(f"cannot write {path}: {error.strerror}") from None
        return len(seen)

    def _batches(
        self, since: float, until: float, scan: Scan
    ) -> Iterator[tuple[ArchiveFile, Batch]]:
        """Lists again if a file has gone, since its captures have then moved to a new one."""
        tried: set[str] = set()
        moved = True
        while moved:
            moved = False
            for file in self.files():
                if file.name in tried or file.last < since or file.first > until:
                    continue
                tried.add(file.name)
                try:
                    batch = self.load(file)
                except RecordError as error:
                    scan.problems[file.name] = str(error)
                    scan.unreadable += file.captures
                    continue
                if batch is None:
                    moved = True
                    continue
                scan.files += 1
                scan.size += file.size
                scan.missed += batch.missed
                yield file, batch

    def _refuse_a_wrong_key(self) -> None:
        """A note under a key that the workers do not have would stop nothing."""
        scan = Scan()
        if next(self._batches(0, math.inf, scan), None) is None and scan.problems:
            raise ArchiveError(f"no file in {self} opens: {'; '.join(scan.describe_problems())}")

    def _sealed(self, batch: Batch) -> bytes:
        return self.keys().seal(batch.to_bytes(), _COMPRESSION)

    def _wanted(self, batch: Batch) -> list[Filed]:
        oldest = time.time() - self.keep
        return [each for each in batch.captures if each.at >= oldest and not self._is_erased(each)]

    def _is_erased(self, capture: Filed) -> bool:
        return capture.at <= self._erased.get(capture.conversation or "", -math.inf)


def _folder(config: ServiceConfig) -> Path:
    return Path(config.data_dir) / "archive" / config.name


def has_archive(config: ServiceConfig) -> bool:
    """Its files outlast the config's `archive` section."""
    return config.archive is not None or _folder(config).exists()


def open_archive(config: ServiceConfig, to_write: bool = False) -> Archive:
    """With `to_write` the key is needed at once, and with the embedded default it is made."""
    settings = config.archive or ArchiveConfig()
    folder = _folder(config)
    if not has_archive(config):
        raise ConfigError("there is no archive: add `archive: {keep: 7d}` to the config")
    place: Place = (
        BucketPlace(settings, config.name) if settings.url else FolderPlace(folder, config.data_dir)
    )
    # Where workers may be on several machines, each would make a key of its own.
    create = to_write and not config.redis_url and not settings.url
    keep = settings.keep if config.archive else math.inf
    archive = Archive(place, lambda: find_keys(config.data_dir, create), keep)
    if to_write:
        archive.keys()
    return archive


def open_frozen(path: Path, data_dir: str) -> Archive:
    return Archive(FrozenPlace(path), lambda: find_keys(data_dir))
