"""The examples that a command keeps in `data_dir`, so that they open with no hub."""

import contextlib
import os
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

from shadow_core.config.load import load_part
from shadow_core.config.policy import Policy
from shadow_core.errors import RecordError, ShadowlaneError
from shadow_store.config import RedactConfig, RetentionConfig, ServiceConfig
from shadow_store.data_dir import private_folder
from shadowlane.examples.records import MAX_KEPT, SHARE_OF_BYTES, Example, source_of
from shadowlane.examples.redacting import Rules, packed, unpacked

_SUFFIX = ".json.gz"


class Settings(Rules, Protocol):
    @property
    def data_dir(self) -> str: ...


class _Part(Policy):
    data_dir: str = ServiceConfig.model_fields["data_dir"].default
    redact: RedactConfig = RedactConfig()
    retention: RetentionConfig = RetentionConfig()


def settings_in(config: Path | None) -> Settings:
    """The config needs none of the service's keys, and need not exist."""
    return load_part(config, _Part) if config else _Part()


class ExampleFiles:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.folder = Path(settings.data_dir, "examples")

    def keep(self, examples: Iterable[Example]) -> None:
        """Redacts them."""
        with self._errors():
            for example in examples:
                head, blob = packed(example, self._settings)
                private_folder(self._settings.data_dir)
                self.folder.mkdir(mode=0o700, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
                    file.write(blob)
                os.replace(file.name, self._path(head.id))
            self._prune()

    def get(self, id: str) -> Example | None:
        with self._errors():
            self._prune()
            return self._read(self._path(id)) if source_of(id) else None

    def all(self) -> Iterator[Example]:
        with self._errors():
            yield from filter(None, map(self._read, sorted(self.folder.glob(f"*{_SUFFIX}"))))

    def erase(self, erased: Mapping[str, float]) -> None:
        """`erased` gives the time up to which each conversation is erased."""
        for example in self.all() if erased else ():
            until = erased.get(example.conversation or "")
            if until is not None and all(each.at <= until for each in example.exchanges[:1]):
                self.drop(example.id)

    def drop(self, id: str) -> None:
        with self._errors():
            self._path(id).unlink(missing_ok=True)

    def _path(self, id: str) -> Path:
        return self.folder / f"{id}{_SUFFIX}"

    def _read(self, path: Path) -> Example | None:
        try:
            blob = path.read_bytes()
        except FileNotFoundError:
            return None
        try:
            return unpacked(blob)
        except (OSError, EOFError, ValueError, zlib.error, RecordError) as error:
            raise RecordError(f"{path} does not open: {error}") from None

    def _prune(self) -> None:
        """By the limits that hold in Redis."""
        retention, found = self._settings.retention, []
        for path in self.folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):  # another command was quicker
                found.append((path.stat(), path))
        counts: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for about, path in sorted(found, key=lambda each: -each[0].st_mtime_ns):
            source = path.name.partition("-")[0]
            counts[source] += 1
            sizes[source] += about.st_size
            if (
                about.st_mtime < time.time() - retention.max_age
                or counts[source] > MAX_KEPT
                or sizes[source] > retention.max_bytes * SHARE_OF_BYTES
            ):
                path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ShadowlaneError(
                f"cannot use the examples in {self.folder}: {error.strerror}"
            ) from None
