"""HTTP as the gateway saw it. Header names are lower case; names and values are Latin-1 text."""

import hashlib
from dataclasses import dataclass, field

from shadow_core._record import Record

Headers = list[tuple[str, str]]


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


def header(headers: Headers, name: str) -> str | None:
    return next((value for key, value in headers if key == name), None)


def conversation_digest(key: str) -> str:
    return hashlib.blake2b(key.encode(errors="replace"), digest_size=12).hexdigest()
