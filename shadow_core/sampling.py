"""Which requests are mirrored, and which conversation each belongs to."""

import fnmatch
import random
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from urllib.parse import parse_qsl, unquote, unquote_to_bytes

import pydantic_core

from shadow_core.config.mirror import MirrorConfig, RequestRule
from shadow_core.conversation_keys import Conversation, Fields as Fields, UsualKeys
from shadow_core.errors import RecordError
from shadow_core.record import Json, json_at
from shadow_core.traffic import Headers, Mirrored, decoded_body

_BOM = b"\xef\xbb\xbf"
_MAX_EVENTS = 200  # of those that give the key's name a value, so that a long stream costs little
_MAX_INFLATED = 2**18  # bytes of a compressed body, when no key is known to be in it
_JSON_IN_LINE = re.compile(rb"[{\[].*")


class _Rule:
    def __init__(self, rule: RequestRule) -> None:
        self._methods = {method.upper().encode() for method in rule.method} - {b"*"}
        self._path = re.compile(fnmatch.translate(rule.path).encode())

    def matches(self, method: bytes, path: bytes) -> bool:
        if self._methods and method not in self._methods:
            return False
        return self._path.match(unquote_to_bytes(path)) is not None


class Sampler:
    def __init__(self, config: MirrorConfig) -> None:
        self._config = config
        self._share = config.share
        self._include = [_Rule(rule) for rule in config.include]
        self._exclude = [_Rule(rule) for rule in config.exclude]
        self._in_request: list[tuple[str, str]] = []
        self._in_response: list[tuple[str, str]] = []
        self._usual = None if config.conversation else UsualKeys()
        self._responses_have_keys = False
        for key in (key for key in config.conversation if key != "none"):
            place, _, name = key.removeprefix("response:").partition(":")
            keys = self._in_response if key.startswith("response:") else self._in_request
            keys.append((place, name))
        in_body = any(place in ("json", "form") for place, _ in self._in_request)
        self.reads_body = in_body or self._usual is not None

    def is_included(self, method: bytes, path: bytes) -> bool:
        """`path` is as it was sent, with its percent signs."""
        if self._include and not any(rule.matches(method, path) for rule in self._include):
            return False
        return not self._exclude or not self.is_excluded(method, path)

    def is_excluded(self, method: bytes, path: bytes) -> bool:
        return any(rule.matches(method, path) for rule in self._exclude)

    def is_sampled(self, conversation: str | None) -> bool:
        """The same for every request of a conversation, in every process."""
        position = int(conversation[:12], 16) / 16**12 if conversation else random.random()
        return position < self._share

    def awaits_response(self, conversation: str | None) -> bool:
        """Whether only the response can say if the request is sampled."""
        if self._usual is None:
            return conversation is None and bool(self._in_response)
        # Until a response has given out a key, nothing is recorded only to look for one.
        return self._responses_have_keys and _may_be_bettered(conversation)

    def may_be_sampled(self, conversation: str | None) -> bool:
        """Whether to record a request. Ask `after_response` once it is answered."""
        if self.awaits_response(conversation):
            return self._share > 0
        return self.is_sampled(conversation)

    def conversation(
        self, fields: Fields, target: bytes, body: bytes | None
    ) -> Conversation | None:
        """By the first key that the request holds. Ask once for each request."""
        if self._usual:
            return self._usual.in_request(fields, target, self._decoded(fields, body))
        for place, name in self._in_request:
            if place == "header":
                key = _header(fields, name)
            elif place == "cookie":
                key = _cookie(";".join(_values(fields, "cookie")).split(";"), name)
            elif place == "query":
                key = dict(parse_qsl(target.partition(b"?")[2].decode(errors="replace"))).get(name)
            elif place == "path":
                key = _in_path(target.partition(b"?")[0].decode(errors="replace"), name)
            elif place == "form":
                form = self._decoded(fields, body).decode(errors="replace")
                key = dict(parse_qsl(form)).get(name)
            else:
                key = _key_at(_parsed(self._decoded(fields, body)), name)
            if key:
                return Conversation.of(key, f"{place}:{name}")
        return None

    def after_response(
        self, conversation: str | None, request: tuple[bytes, bytes], fields: Fields, body: bytes
    ) -> tuple[str | None, bool]:
        """A recorded request's conversation, and whether it is sampled.

        `conversation` is what the request gave, and `request` is its target and its body.
        """
        was_undecided = self.awaits_response(conversation)
        if self._usual and _may_be_bettered(conversation):
            body = self._decoded(fields, body)
            if minted := self._usual.in_response(conversation, request, fields, body):
                conversation, self._responses_have_keys = minted, True
        elif was_undecided:
            conversation = self.minted_conversation(fields, body)
        is_by_key = was_undecided or conversation is not None
        return conversation, not is_by_key or self.is_sampled(conversation)

    def keyed(self, mirrored: Mirrored) -> Mirrored:
        """A capture that was made without a key, with the one that it holds."""
        request, response = mirrored.request, mirrored.response
        target = request.target.encode("latin-1", "replace")
        found = self.conversation(_as_fields(request.headers), target, request.body)
        sent, fields = (target, request.body), _as_fields(response.headers)
        key, _ = self.after_response(found, sent, fields, response.body)
        return replace(mirrored, conversation=key and str(key), keyed_by=source_of(key))

    def minted_conversation(self, fields: Fields, body: bytes) -> Conversation | None:
        """By the first of the config's keys that the response holds."""
        for place, name in self._in_response:
            if place == "header":
                key = _header(fields, name)
            elif place == "cookie":
                cookies = (line.partition(";")[0] for line in _values(fields, "set-cookie"))
                key = _cookie(cookies, name)
            else:
                documents = _documents(self._decoded(fields, body), name)
                key = next(filter(None, (_key_at(value, name) for value in documents)), None)
            if key:
                return Conversation.of(key, f"response:{place}:{name}")
        return None

    def _decoded(self, fields: Fields, body: bytes | None) -> bytes:
        if body and (coding := _header(fields, "content-encoding")):
            limit = _MAX_INFLATED if self._usual else self._config.max_body
            try:
                body = decoded_body([("content-encoding", coding)], body, limit)
            except RecordError:
                return b""
        return (body or b"").removeprefix(_BOM)


def source_of(conversation: str | None) -> str | None:
    """Where its key was found. An entry's own function gives a plain digest."""
    return conversation and getattr(conversation, "source", "the entry's `conversation`")


def _may_be_bettered(conversation: str | None) -> bool:
    return conversation is None or (
        isinstance(conversation, Conversation) and conversation.is_person
    )


def _as_fields(headers: Headers) -> Fields:
    return [[each.encode("latin-1", "replace") for each in pair] for pair in headers]


def _values(fields: Fields, name: str) -> Iterator[str]:
    wanted = name.lower().encode()
    return (field[-1].strip().decode(errors="replace") for field in fields if field[0] == wanted)


def _header(fields: Fields, name: str) -> str | None:
    wanted = name.lower().encode()
    for field in fields:
        if field[0] == wanted:
            return field[-1].strip().decode(errors="replace")
    return None


def _cookie(cookies: Iterable[str], wanted: str) -> str | None:
    # http.cookies gives up on a whole header at the first cookie that it dislikes.
    for cookie in cookies:
        name, _, value = cookie.partition("=")
        if name.strip() == wanted:
            return value.strip().strip('"')
    return None


def _in_path(path: str, pattern: str) -> str | None:
    before, after = (re.escape(part).replace(r"\*", "[^/]*") for part in re.split("{.*}", pattern))
    found = re.match(f"{before}([^/]+){after.removesuffix('/')}(?:/|$)", path)
    return unquote(found[1]) if found else None


def _parsed(text: bytes) -> Json:
    try:
        return pydantic_core.from_json(text) if text else None
    except ValueError:
        return None


def _documents(body: bytes, path: str) -> Iterator[Json]:
    """The body as JSON, or else the events of a stream that has JSON in its lines."""
    if (whole := _parsed(body)) is not None:
        yield whole
        return
    names = [part for part in re.findall(r"[^$.\[\]]+", path) if not part.lstrip("-").isdecimal()]
    name = re.escape(names[-1].encode()) if names else b'[^"]*'
    named = re.compile(rb'"%b"\s*:\s*(?:"[^"]|[-\d\[])' % name)
    end = 0
    for _ in range(_MAX_EVENTS):
        if (found := named.search(body, end)) is None:
            return
        position = found.start()
        line = _JSON_IN_LINE.search(body, body.rfind(b"\n", 0, position) + 1)
        if line is None:
            return
        yield _parsed(line[0])
        end = max(line.end(), position) + 1


def _key_at(value: Json, path: str) -> str | None:
    key = json_at(value, path)
    return str(key) if isinstance(key, str | int) else None
