"""The form in which runs, comparisons and queued captures lie in Redis."""

import zlib

import zstandard

from shadow_core.errors import RecordError

_LEVEL = 1
_ZLIB_START = b"x"


def compressed(data: bytes, like: bytes = b"") -> bytes:
    """What `data` shares with `like` takes no room. Reading it then needs the same `like`."""
    return zstandard.ZstdCompressor(_LEVEL, _dictionary(like)).compress(data)


def expanded(blob: bytes, like: bytes = b"") -> bytes:
    """Also reads what earlier releases stored: comparisons with zlib, and runs as they are."""
    try:
        if blob.startswith(zstandard.FRAME_HEADER):
            return zstandard.ZstdDecompressor(_dictionary(like)).decompress(blob)
        return zlib.decompress(blob) if blob.startswith(_ZLIB_START) else blob
    except (zstandard.ZstdError, zlib.error) as error:
        raise RecordError(f"a stored record is damaged: {error}") from None


def _dictionary(like: bytes) -> zstandard.ZstdCompressionDict | None:
    return zstandard.ZstdCompressionDict(like, zstandard.DICT_TYPE_RAWCONTENT) if like else None
