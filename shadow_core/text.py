"""Reads and writes the text files that people keep."""

import codecs
import gzip
import json
import os
import re
import zlib
from pathlib import Path

from shadow_core.errors import ShadowlaneError

MAX_FILE_BYTES = 2 * 2**30

_ESCAPES = re.compile(r"(?:\\{1,8}u(?!00[0-7])[0-9a-fA-F]{4})+")  # those of ASCII are syntax
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path | str, max_bytes: int = MAX_FILE_BYTES) -> str:
    """The file's text, unzipped, without a byte order mark and with `\\n` line ends."""
    data = _read_bytes(Path(path), max_bytes)
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ShadowlaneError(
            f"{path}, line {line}: this is not {encoding.upper()} text: save the file as UTF-8"
        ) from None
    if "\0" in text[:2]:  # UTF-16 without its mark, which is valid UTF-8 too
        raise ShadowlaneError(f"{path}, line 1: this is not UTF-8 text: save the file as UTF-8")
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


def unescaped(text: str) -> str:
    """JSON, whole or cut short, with characters in place of escapes such as `\\u00f6`."""
    if "\\u" not in text or text.lstrip()[0] not in '{["':
        return text
    return _ESCAPES.sub(lambda found: json.loads(f'"{_single(found[0])}"'), text)


def _single(escapes: str) -> str:
    """JSON inside JSON doubles each backslash."""
    return re.sub(r"\\+", r"\\", escapes)
