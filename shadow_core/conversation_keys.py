"""Finds a request's conversation by the usual names, where the config does not say where it is."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, unquote

import pydantic_core

from shadow_core.record import Json
from shadow_core.traffic import Headers, Mirrored, conversation_digest

# Headers as a server holds them: the name in lower case comes first, and the value last. Between
# them may stand the name as it was sent.
Fields = Sequence[Sequence[bytes]]

# A lower rank is the better key. From _USER on, a key names a person and not one conversation.
_CONVERSATION, _SESSION, _USER, _BROWSER = range(4)
_NOUNS = {
    **dict.fromkeys(("conversation", "thread", "chat", "dialog"), _CONVERSATION),
    **dict.fromkeys(("session", "context"), _SESSION),
    **dict.fromkeys(("user", "customer", "sender", "visitor"), _USER),
}
_NAMES = {
    noun + ending: rank for noun, rank in _NOUNS.items() for ending in ("_id", "Id", "ID", "-id")
} | {"conversation": _CONVERSATION, "session": _SESSION, "session_hash": _SESSION}
_NAMES |= dict.fromkeys(("user", "username", "sender", "safety_identifier"), _USER)
_HEADERS = {
    f"{prefix}{noun}{mark}id".encode(): rank
    for noun, rank in _NOUNS.items()
    for prefix in ("", "x-")
    for mark in ("-", "_", "")
} | {
    b"mcp-session-id": _SESSION,
    b"x-amzn-bedrock-agentcore-runtime-session-id": _SESSION,
    b"x-openwebui-chat-id": _CONVERSATION,
    b"x-forwarded-user": _USER,
    b"x-user": _USER,
}
# A session's cookie outlasts a conversation, and some change with every response.
_LOGIN_COOKIES = ("session", "sessionid", "sid", "connect.sid", "JSESSIONID", "PHPSESSID")
_COOKIES = _NAMES | dict.fromkeys(_LOGIN_COOKIES, _BROWSER)
_COLLECTION = "(conversation|thread|chat|session|user)s"
# An id has a digit, or more of the path after it: `/chats/stream` names no chat. In the singular,
# as in `/chat/v2`, only a number or a long id counts.
_IN_PATH = re.compile(
    rf"/{_COLLECTION}/(?=([^/]*\d[^/]*|[^/]+(?=/.)))"
    r"|/(conversation|thread|chat|session|user)/(?=(\d+(?![^/])|(?=[^/]*\d)[^/]{8,}))"
)
_CREATES = re.compile(rf"/{_COLLECTION}/?\Z".encode())
_OPENS = re.compile(r"/(?:conversation|thread|chat|session)s(?:/[^/]+)?/?\Z|/session/?\Z")
# The objects of a body that describe the request itself. Others may hold anybody's ids.
_WRAPPERS = frozenset([
    "metadata", "config", "configurable", "context", "params", "message", "input", "inputs",
    "data", "result", "kwargs", "options",
])  # fmt: skip
_MAX_DEPTH = 3
_MAX_PARSED = 2**16  # bytes; of a longer body, or a stream, only the two ends are searched
_END_BYTES = 2**12
_IN_TEXT = re.compile(rb'"([A-Za-z_]{4,20})"\s*:\s*(?:"([^"\\]{1,200})"|(\d+))')
_PLACEHOLDERS = frozenset([
    "", "0", "-1", "none", "null", "nil", "undefined", "default", "default_user", "default_session",
    "anonymous", "anon", "guest", "unknown", "new", "user", "string",
    "00000000-0000-0000-0000-000000000000",
])  # fmt: skip

_MOST_OF_ONE_VALUE = 200  # requests, before a key that has had no other value is everyone's
_MOST_USERS_OF_ONE_VALUE = 2
_LEAST_RETURNS = 40  # of askers with a new value, before a key is taken to be new each time
_REMEMBERED = 20_000


class Conversation(str):
    """The digest of a key, with where that was found, written as in `mirror.conversation`."""

    source: str
    is_person: bool  # a conversation's own id, in the response, would be better

    @classmethod
    def of(cls, key: str, source: str, is_person: bool = False) -> Self:
        found = cls(conversation_digest(key))
        found.source, found.is_person = source, is_person
        return found


class _Key(NamedTuple):
    rank: int
    source: str
    value: str


@dataclass(slots=True)
class _History:
    """How the values at one source have behaved."""

    only_value: int | None = None
    has_varied: bool = False
    requests: int = 0
    users: set[str] = field(default_factory=set)  # while it has not varied
    repeats: int = 0  # a value came back
    returns: int = 0  # a user, or the very same request, came back with a new value

    @property
    def is_everyones(self) -> bool:
        is_crowded = len(self.users) > _MOST_USERS_OF_ONE_VALUE
        return not self.has_varied and (is_crowded or self.requests > _MOST_OF_ONE_VALUE)

    @property
    def is_new_each_time(self) -> bool:
        return self.returns >= _LEAST_RETURNS and self.repeats * 10 < self.returns


class UsualKeys:
    """Gives the best key of a request, and passes over those that traffic shows to tell nothing."""

    def __init__(self) -> None:
        self._histories: dict[str, _History] = defaultdict(_History)
        self._values: dict[int, _History] = {}  # by hash: the source that first showed each
        self._askers: set[int] = set()

    def in_request(self, fields: Fields, target: bytes, body: bytes) -> Conversation | None:
        path, _, query = target.decode(errors="replace").partition("?")
        keys = [*_in_headers(fields, b"cookie"), *_in_body(body)]
        for found in _IN_PATH.finditer(path):
            noun, value = (found[1], found[2]) if found[1] else (found[3], found[4])
            keys.append(_Key(_NOUNS[noun], f"path:{found[0]}{{id}}", unquote(value)))
        if query:
            keys += _named(dict(parse_qsl(query)), "query:", _NAMES)
        return self._best(keys, None, (target, body)) if keys else None

    def in_response(
        self, user: str | None, request: tuple[bytes, bytes], fields: Fields, body: bytes
    ) -> Conversation | None:
        """The key that a response gives out. `request` is its target and its body."""
        keys = [*_in_headers(fields, b"set-cookie"), *_in_body(body)]
        if (made := _CREATES.search(request[0].partition(b"?")[0])) and len(body) <= _MAX_PARSED:
            keys += _named(_object(body), "json:", {"id": _NOUNS[made[1].decode()]})
        # A user's id in a response may be anybody's.
        wanted = (_CONVERSATION, _SESSION) if user else (_CONVERSATION, _SESSION, _BROWSER)
        keys = [_Key(r, f"response:{source}", value) for r, source, value in keys if r in wanted]
        return self._best(keys, user, request) if keys else None

    def _best(self, keys: list[_Key], user: str | None, request: Hashable) -> Conversation | None:
        keys = sorted(key for key in keys if key.value.lower() not in _PLACEHOLDERS)
        user = user or next((key.value for key in keys if key.rank == _USER), None)
        before: set[str] = set()
        for key in keys:
            if key.value in before:  # as in both a header and the body
                continue
            before.add(key.value)
            history = self._note(key, user if key.rank < _USER else None, request)
            if not (history.is_everyones or history.is_new_each_time):
                return Conversation.of(key.value, key.source, key.rank >= _USER)
        return None

    def _note(self, key: _Key, user: str | None, request: Hashable) -> _History:
        if len(self._values) + len(self._askers) > _REMEMBERED:
            self._values, self._askers = {}, set()
        history, value = self._histories[key.source], hash(key.value)
        if not history.has_varied:
            history.has_varied = history.only_value not in (None, value)
            history.only_value = value
            history.requests += 1
            if user and not history.is_everyones:
                history.users.add(user)
        asker = hash((key.source, user or request))
        if first := self._values.get(value):
            history.repeats += 1
            first.repeats += first is not history  # the response that gave it out
        else:
            self._values[value] = history
            history.returns += asker in self._askers
        self._askers.add(asker)
        return history


def keys_given_out(headers: Headers, body: bytes) -> list[tuple[str, str]]:
    """The ids of a conversation in a response, each after its place, as in `json:thread_id`."""
    fields = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
    keys = [*_in_headers(fields, b""), *_in_body(body)]
    return [(key.source, key.value) for key in keys if key.rank < _USER]


def opens_session(mirrored: Mirrored) -> bool:
    """Whether that is what a request was for, if it ran no agent."""
    path = mirrored.request.target.partition("?")[0]
    was_given_key = (mirrored.keyed_by or "").startswith("response:")
    return mirrored.request.method == "POST" and (was_given_key or bool(_OPENS.search(path)))


def keyed_by(mirrored: Mirrored) -> str:
    """Its name for `counted_by`. Captures of earlier releases do not say where their key was."""
    return (mirrored.keyed_by or "their recorded keys")[:100] if mirrored.conversation else ""


def counted_by(requests: Mapping[str, float]) -> str | None:
    """Says how conversations were told apart. `requests` are by source, with "" for no key."""
    keyed = sorted((each for each in requests if each), key=lambda each: -requests[each])
    if not keyed:
        alone = (
            "no key was found that tells conversations apart, so each request counts as one; "
            "if a user sends several, set mirror.conversation"
        )
        return alone if requests else None
    parts = [f"{source} ({requests[source]:,.0f} requests)" for source in keyed[:3]]
    alone = f"; {requests['']:,.0f} had no key, and count as one each" if "" in requests else ""
    return f"conversations are told apart by {', '.join(parts)}{alone}"


def _in_headers(fields: Fields, cookies: bytes) -> Iterator[_Key]:
    for each in fields:
        if (name := each[0]) in _HEADERS:
            value = each[-1].strip().decode(errors="replace")
            yield _Key(_HEADERS[name], f"header:{name.decode()}", value)
        elif name == cookies:
            pairs = each[-1].decode(errors="replace").split(";")
            for pair in pairs[:1] if name == b"set-cookie" else pairs:
                cookie, _, value = pair.strip().partition("=")
                if cookie in _COOKIES:
                    yield _Key(_COOKIES[cookie], f"cookie:{cookie}", value.strip().strip('"'))


def _in_body(body: bytes) -> list[_Key]:
    if not body:
        return []
    if len(body) <= _MAX_PARSED and (whole := _object(body)):
        return _in_object(whole, "json:", _MAX_DEPTH)
    ends = body if len(body) <= 2 * _END_BYTES else body[:_END_BYTES] + b"\n" + body[-_END_BYTES:]
    if b'":' not in ends:  # perhaps a form
        is_form = len(body) <= _MAX_PARSED and b"=" in body[:100]
        form = dict(parse_qsl(body.decode(errors="replace"))) if is_form else {}
        return _named(form, "form:", _NAMES)
    found = reversed(_IN_TEXT.findall(ends))  # so that the first of each name stands
    pairs = {
        name.decode(): (text or number).decode(errors="replace") for name, text, number in found
    }
    return _named(pairs, "json:", _NAMES)


def _in_object(fields: dict[str, Json], prefix: str, depth: int) -> list[_Key]:
    keys = _named(fields, prefix, _NAMES)
    for name, inner in fields.items() if depth > 1 else ():
        if isinstance(inner, dict):
            if name in _WRAPPERS:
                keys += _in_object(inner, f"{prefix}{name}.", depth - 1)
            elif name in _NOUNS and depth == _MAX_DEPTH:  # as in {"conversation": {"id": ...}}
                keys += _named(inner, f"{prefix}{name}.", {"id": _NOUNS[name]})
    return keys


def _named(fields: Mapping[str, Json], prefix: str, ranks: Mapping[str, int]) -> list[_Key]:
    return [
        _Key(ranks[name], prefix + name, str(value))
        for name, value in fields.items()
        if name in ranks and type(value) in (str, int)
    ]


def _object(body: bytes) -> dict[str, Json]:
    try:
        value = pydantic_core.from_json(body, cache_strings=False)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
