"""Where an archive's files are: a folder, an S3 bucket, or a frozen file. Every call blocks."""

import contextlib
import os
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Protocol
from urllib.parse import urlsplit

from shadow_core.errors import RecordError, ShadowlaneError
from shadow_store.config import ArchiveConfig
from shadow_store.data_dir import private_folder

_DRAFT = ".draft-"
_ABANDONED_SECONDS = 3600
FROZEN_MARK = "shadowlane-frozen-1"  # the first member of a frozen file, with its format


class ArchiveError(ShadowlaneError):
    """The archive's folder or store is unreachable, full, or refused a request."""


class Place(Protocol):
    """Files by section and name. Each appears whole or not at all. Raises ArchiveError."""

    def sizes(self, section: str) -> dict[str, int]: ...

    def get(self, section: str, name: str) -> bytes | None:
        """None if it has gone."""

    def put(self, section: str, name: str, data: bytes) -> None:
        """Returns once the file would survive a crash."""

    def delete(self, section: str, name: str) -> None: ...


class FolderPlace:
    def __init__(self, root: Path, data_dir: Path | str | None = None) -> None:
        self._root = root
        self._data_dir = data_dir or root

    def __str__(self) -> str:
        return str(self._root)

    def sizes(self, section: str) -> dict[str, int]:
        sizes = {}
        with self._errors(), contextlib.suppress(FileNotFoundError):
            for entry in list(os.scandir(self._root / section)):
                with contextlib.suppress(FileNotFoundError):
                    if not entry.name.startswith(_DRAFT):
                        sizes[entry.name] = entry.stat().st_size
                    elif entry.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                        with contextlib.suppress(OSError):  # left by a crash; a reader may not
                            os.unlink(entry)
        return sizes

    def get(self, section: str, name: str) -> bytes | None:
        try:
            return (self._root / section / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise RecordError(f"it cannot be read: {error.strerror}") from None

    def put(self, section: str, name: str, data: bytes) -> None:
        folder = self._root / section
        with self._errors():
            private_folder(self._data_dir)
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            with whole_file(folder / name) as file:
                file.write(data)

    def delete(self, section: str, name: str) -> None:
        with self._errors():
            (self._root / section / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ArchiveError(f"the archive in {self}: {error.strerror or error}") from None


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """A private file that takes its name only once all of it is on the disk."""
    descriptor, draft = tempfile.mkstemp(prefix=_DRAFT, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class BucketPlace:
    """Credentials come from wherever boto3 finds them."""

    def __init__(self, config: ArchiveConfig, agent: str) -> None:
        parts = urlsplit(config.url or "")
        self._config = config
        self._bucket = parts.netloc
        self._prefix = f"{parts.path.strip('/')}/{agent}".lstrip("/")
        self._made: Any = None

    def __str__(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}"

    def sizes(self, section: str) -> dict[str, int]:
        prefix = f"{self._prefix}/{section}/"
        with self._client() as s3:
            pages = s3.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix)
            found = (each for page in pages for each in page.get("Contents", []))
            return {each["Key"].removeprefix(prefix): each["Size"] for each in found}

    def get(self, section: str, name: str) -> bytes | None:
        with self._client() as s3:
            try:
                return bytes(s3.get_object(**self._object(section, name))["Body"].read())
            except s3.exceptions.NoSuchKey:
                return None

    def put(self, section: str, name: str, data: bytes) -> None:
        with self._client() as s3:
            s3.put_object(Body=data, **self._object(section, name))

    def delete(self, section: str, name: str) -> None:
        with self._client() as s3:
            s3.delete_object(**self._object(section, name))

    def _object(self, section: str, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}/{section}/{name}"}

    @contextlib.contextmanager
    def _client(self) -> Iterator[Any]:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            if self._made is None:
                settings = Config(
                    connect_timeout=5,
                    read_timeout=20,
                    retries={"mode": "standard", "total_max_attempts": 3},
                    # Many compatible stores refuse the newer checksums, and GCM has its own.
                    request_checksum_calculation="when_required",
                    response_checksum_validation="when_required",
                )
                self._made = boto3.Session().client(
                    "s3", self._config.region, endpoint_url=self._config.endpoint, config=settings
                )
            yield self._made
        except (BotoCoreError, ClientError) as error:
            raise ArchiveError(f"the archive in {self}: {error}") from None


class FrozenPlace:
    """A zip file of an archive's files, which are encrypted already."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._zip = zipfile.ZipFile(path)
        except OSError as error:
            raise ArchiveError(f"cannot read {path}: {error.strerror}") from None
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise ArchiveError(
                f"{path} is damaged: it was cut short, or changed as if it were text"
            ) from None
        if FROZEN_MARK not in self._zip.namelist():
            raise ArchiveError(f"{path} is damaged, or a later release froze it")

    def __str__(self) -> str:
        return str(self._path)

    def sizes(self, section: str) -> dict[str, int]:
        members = ((*each.filename.partition("/"), each) for each in self._zip.infolist())
        return {name: each.file_size for folder, _, name, each in members if folder == section}

    def get(self, section: str, name: str) -> bytes | None:
        try:
            return self._zip.read(f"{section}/{name}")
        except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError):
            raise RecordError("it is damaged: it was cut short or changed") from None

    def put(self, section: str, name: str, data: bytes) -> None:
        raise ArchiveError(f"{self} is frozen, and cannot be changed")

    def delete(self, section: str, name: str) -> None:
        raise ArchiveError(f"{self} is frozen, and cannot be changed")


def is_frozen(path: Path) -> bool:
    """By its first bytes, so that one that was cut short is still known for what it is."""
    try:
        with path.open("rb") as file:
            start = file.read(100)
    except OSError:
        return False
    return start.startswith(b"PK") and b"shadowlane-frozen-" in start
