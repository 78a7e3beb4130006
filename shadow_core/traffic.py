"""HTTP as the gateway saw it. Header names are lower case; names and values are Latin-1 text."""

import hashlib
import io
import ipaddress
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from urllib.parse import urlsplit

from shadow_core.errors import RecordError
from shadow_core.record import Record

Headers = list[tuple[str, str]]

# These belong to one connection, and so are neither forwarded nor captured.
HOP_BY_HOP = frozenset(
    ["connection", "expect", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"]
)
_LAST_EVENT = re.compile(rb"^data: ?\[DONE\]\s*\Z", re.MULTILINE)


@dataclass(slots=True)
class Request(Record):
    method: str
    target: str  # path and query, exactly as they were sent
    headers: Headers = field(default_factory=list)
    body: bytes = b""


@dataclass(slots=True)
class Response(Record):
    status: int
    headers: Headers = field(default_factory=list)
    body: bytes = b""  # still in its Content-Encoding


@dataclass(slots=True)
class Mirrored(Record):
    id: str  # the run id, which the primary got in RUN_HEADER
    at: float  # Unix time at which the response ended
    request: Request
    response: Response
    seconds: float
    conversation: str | None = None  # a digest of the key, which may be a session cookie
    version: str | None = None  # from VERSION_HEADER; None if the primary has no middleware
    keyed_by: str | None = None  # where the key was found, as in `json:thread_id`


def header(headers: Headers, name: str) -> str | None:
    for key, value in headers:  # a generator would cost the gateway three times as much
        if key == name:
            return value
    return None


def has_last_event(body: bytes | bytearray) -> bool:
    """Whether a stream is complete. SDKs hang up on its last event, before the response ends."""
    return _LAST_EVENT.search(body[-64:]) is not None


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return bool((getattr(address, "ipv4_mapped", None) or address).is_loopback)


def conversation_digest(key: str) -> str:
    return hashlib.blake2b(key.encode(errors="replace"), digest_size=12).hexdigest()


class BodyTooLargeError(RecordError):
    pass


def decoded_body(headers: Headers, body: bytes, limit: int) -> bytes:
    for coding in reversed((header(headers, "content-encoding") or "").lower().split(",")):
        coding = coding.strip()
        if coding in ("", "identity") or not body:
            continue
        if coding not in _DECODERS:
            raise RecordError(f"unknown Content-Encoding {coding[:40]!r}")
        try:
            body = _DECODERS[coding](body, limit + 1)
        except ImportError as error:
            raise RecordError(f"install `{error.name}` to read {coding} bodies") from None
        except Exception as error:  # each library has an error class of its own
            raise RecordError(f"the {coding} body is damaged: {error}") from None
        if len(body) > limit:
            raise BodyTooLargeError(f"the {coding} body expands past {limit} bytes")
    return body


def _gzip(body: bytes, most: int) -> bytes:
    decoded = b""
    while body and len(decoded) < most:  # a flushed stream may be several members
        member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        decoded += member.decompress(body, most - len(decoded))
        body = member.unused_data
    return decoded


def _deflate(body: bytes, most: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(body, most)
    except zlib.error:  # some servers leave out the zlib wrapper
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(body, most)


def _brotli(body: bytes, most: int) -> bytes:
    return bytes(import_module("brotli").Decompressor().process(body, output_buffer_limit=most))


def _zstd(body: bytes, most: int) -> bytes:
    decompressor = import_module("zstandard").ZstdDecompressor()
    return bytes(decompressor.stream_reader(io.BytesIO(body), read_across_frames=True).read(most))


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}


def without_credentials(url: str) -> str:
    """The URL without its user, password and query, for messages."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
