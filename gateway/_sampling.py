"""Which requests are mirrored, which conversation each belongs to, and which are refused."""

import fnmatch
import random
import re
from urllib.parse import parse_qsl, unquote_to_bytes

import pydantic_core

from gateway._http import CHUNKED, RequestHead
from shadow_core.errors import RecordError
from shadow_core.record import json_at
from shadow_core.replay import PATH_PREFIX
from shadow_core.traffic import conversation_digest, decoded_body
from shadow_store.config import MirrorConfig, RequestRule

_OWN_SEGMENT = re.compile(
    rb"[/\\]%b(?![\w-])" % re.escape(PATH_PREFIX.lstrip("/").encode()), re.IGNORECASE
)
_MAX_DECODINGS = 8


def is_own_path(path: bytes) -> bool:
    """Whether any server behind the gateway could read this path as the replay route.

    Any segment counts, so doubled slashes, dot segments and mount points need no resolving.
    """
    for _ in range(_MAX_DECODINGS):
        if _OWN_SEGMENT.search(path):
            return True
        if b"%" not in path or (decoded := unquote_to_bytes(path)) == path:
            return False
        path = decoded
    return True


class _Rule:
    def __init__(self, rule: RequestRule) -> None:
        self._methods = {method.upper().encode() for method in rule.method} - {b"*"}
        self._path = re.compile(fnmatch.translate(rule.path).encode())

    def matches(self, request: RequestHead) -> bool:
        if self._methods and request.method not in self._methods:
            return False
        return self._path.match(unquote_to_bytes(request.path)) is not None


class Sampler:
    def __init__(self, config: MirrorConfig) -> None:
        self._config = config
        self._include = [_Rule(rule) for rule in config.include]
        self._exclude = [_Rule(rule) for rule in config.exclude]
        self._source, _, self._name = (config.conversation or "").partition(":")
        self._header = self._name.lower().encode()

    def is_included(self, request: RequestHead) -> bool:
        if self._include and not any(rule.matches(request) for rule in self._include):
            return False
        return not self._exclude or not any(rule.matches(request) for rule in self._exclude)

    def is_sampled(self, conversation: str | None) -> bool:
        """The same for every request of a conversation, on every gateway."""
        position = int(conversation[:12], 16) / 16**12 if conversation else random.random()
        return position < self._config.sample

    def needs_body(self, request: RequestHead) -> bool:
        if self._source != "json" or not request.length:
            return False
        # Any other upload of unknown length may be one half of a two-way stream.
        media_type = (request.get(b"content-type") or b"").partition(b";")[0].strip().lower()
        return request.length != CHUNKED or media_type.endswith((b"/json", b"+json"))

    def conversation(self, request: RequestHead, body: bytes | None) -> str | None:
        """The digest of the request's conversation key."""
        key: str | None = None
        if self._source == "header":
            key = (request.get(self._header) or b"").decode(errors="replace")
        elif self._source == "cookie":
            key = self._from_cookies(request)
        elif self._source == "query":
            key = dict(parse_qsl(request.query.decode(errors="replace"))).get(self._name)
        elif self._source == "json" and body:
            key = self._from_json(request, body)
        return conversation_digest(key) if key else None

    def _from_cookies(self, request: RequestHead) -> str | None:
        # http.cookies gives up on a whole header at the first cookie that it dislikes.
        cookies = b";".join(value for name, _, value in request.fields if name == b"cookie")
        for cookie in cookies.decode(errors="replace").split(";"):
            name, _, value = cookie.partition("=")
            if name.strip() == self._name:
                return value.strip().strip('"')
        return None

    def _from_json(self, request: RequestHead, body: bytes) -> str | None:
        try:
            if coding := request.get(b"content-encoding"):
                headers = [("content-encoding", coding.decode("latin-1"))]
                body = decoded_body(headers, body, self._config.max_body)
            value = pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf"))
        except (RecordError, ValueError):
            return None
        key = json_at(value, self._name)
        return str(key) if isinstance(key, str | int) else None
