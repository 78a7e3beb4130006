"""Reads and writes the text files that people keep."""

import contextlib
import gzip
import json
import os
import zlib
from pathlib import Path
from typing import Any

from shadow_core.errors import ShadowlaneError

MAX_FILE_BYTES = 2 * 2**30


def read_text(path: Path | str, max_bytes: int = MAX_FILE_BYTES) -> str:
    """The file's text, unzipped, without a byte order mark and with `\\n` line ends."""
    data = _read_bytes(Path(path), max_bytes)
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        problem = f"this is not {error.encoding.upper()} text: save the file as UTF-8"
        raise ShadowlaneError(f"{path}, line {line}: {problem}") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            source = gzip.GzipFile(fileobj=file) if zipped else file
            data = bytearray()
            while len(data) <= max_bytes and (chunk := source.read(2**20)):
                data += chunk
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ShadowlaneError(f"{path}: the gzip data is damaged or cut off: {error}") from None
    except OSError as error:
        raise ShadowlaneError(f"cannot read {path}: {error.strerror or error}") from None
    if len(data) > max_bytes:
        raise ShadowlaneError(f"{path} holds more than {max_bytes} bytes, which is the limit")
    return bytes(data)


def write_text(path: Path, text: str) -> None:
    """All of it or nothing, so that a full disk cannot cost the file that was there."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(text, encoding="utf-8", newline="\n")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ShadowlaneError(f"cannot write {path}: {error.strerror or error}") from None


def unescaped(value: Any) -> Any:
    """The value, with each text in it that is JSON written again without `\\u00f6` and such."""
    if isinstance(value, dict):
        return {key: unescaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [unescaped(item) for item in value]
    if isinstance(value, str) and "\\u" in value:
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(unescaped(json.loads(value)), ensure_ascii=False)
    return value
