"""Replaces the secrets in a request and its response, and the same values in its run.

Each secret gets a stand-in of its own that has its shape, so that a replay passes the app's
validation, matches the tape, and still shows if a candidate passes on the wrong one. Stand-ins are
numbered in the order found. So they tell nothing of the value, and a gateway and an agent arrive at
the same ones without a shared key.
"""

import dataclasses
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TypeVar
from urllib.parse import parse_qsl, quote, quote_plus, unquote

from shadow_core.body_fields import Field, Visit, in_body, in_json
from shadow_core.errors import RecordError
from shadow_core.record import Json
from shadow_core.run import Run
from shadow_core.secret_names import (
    PLACEHOLDER,
    Secrecy,
    is_harmless,
    is_secret_field,
    looks_secret,
    may_hold_secret,
    names_a_session,
    plain_name,
)
from shadow_core.sent_requests import ModelRequests, as_text, digest_of
from shadow_core.traffic import Request, Response, decoded_body, header

MOST_BYTES = 64 * 2**20  # that a compressed body is expanded to
Message = TypeVar("Message", Request, Response)

_SHORTEST, _SHORTEST_IN_TEXT, _SHORTEST_ANYWHERE = 3, 4, 8  # a short value recurs by chance
_LONGEST = 64  # of a stand-in
_MOST_SOUGHT = 4096  # characters of secrets that are looked for inside other text
_FIRST_OF_RESPONSE = 51
_JSON_STARTS = (b"{", b"[", b"data:", b"event:")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) (?=\S+$)")
_PLAIN_WORD = re.compile(r"\W?[A-Z]?[a-z]{0,15}\W?")
_UUID = re.compile(r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_NUMBER = re.compile(r"[0-9][0-9 -]*|[0-9a-fA-F]{16,}")


class StandIns:
    """The secrets of one request. It is false if there are none.

    `keep` holds the `plain_name` of each field that a replay needs as it is.
    """

    def __init__(self, request: Request, response: Response, keep: Collection[str] = ()) -> None:
        self._keep = keep
        self._in_headers: list[str] = []
        self._by_secret: dict[str, str] = {}
        self._in_response: dict[str, list[str]] = {}  # secrets, by their field's name
        self._number = 1
        self._find_in(request, {})
        self._number = max(self._number, _FIRST_OF_RESPONSE)
        self._find_in(response, self._in_response)
        self._spellings: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None

    def __bool__(self) -> bool:
        return bool(self._by_secret)

    def add_query(self, target: str) -> None:
        """The copy has lost these parameters, but the primary's run may still hold their values."""
        query = target.partition("?")[2]
        for name, value in parse_qsl(query) if query and may_hold_secret(query) else ():
            if is_secret_field(name) and (secret := self._secret_in(Field().inner([name]), value)):
                self._by_secret.setdefault(secret, PLACEHOLDER)

    def add_headers(self, fields: Iterable[Sequence[bytes]], *bodies: Request | Response) -> None:
        """The copy has lost its credentials, but the app may have handed one to a tool."""
        others: list[bytes] = []
        credentials: list[str] = []
        for field in fields:
            name, value = field[-2].decode("latin-1"), field[-1].decode("latin-1")
            found = [] if plain_name(name) in self._keep else [*_credentials_in(name, value)]
            credentials += found
            others += [] if found else [field[-1]]
        # What the copy holds elsewhere must stay on the tape, since a replay will use it.
        others += map(_decoded, bodies) if credentials else ()
        self._in_headers = [c for c in credentials if not any(c.encode() in o for o in others)]

    def written(self, run: Run | bytes) -> bytes:
        """The JSON of `run(run)`. Most runs hold no secret, and are only searched."""
        data = run if isinstance(run, bytes) else run.to_json()
        for credential in self._in_headers:
            if credential.encode() in data:
                self._by_secret.setdefault(credential, PLACEHOLDER)
                self._pattern = None
        return self.run(Run.from_json(data)).to_json() if self else data

    def follow(self, primary: "StandIns", run: Run) -> None:
        """For a shadow's response: what it has where the primary's has a stand-in, becomes that.

        So that the diff sees it, a field is left if the primary's response lacks it, or if a tool
        gave the shadow's `run` the right value and it answered with another.
        """
        given = json.dumps([call.result for call in run.calls], default=str)
        self._by_secret = {
            ours: theirs
            for name, secrets in self._in_response.items()
            for ours, theirs in zip(secrets, primary._in_response.get(name, ()), strict=False)
            if ours not in primary._by_secret
            and (ours in given or not re.search(rf"\b{re.escape(theirs)}\b", given))
        }

    def _find_in(self, message: Request | Response, by_name: dict[str, list[str]]) -> None:
        body = _decoded(message)
        if not (body and may_hold_secret(body, is_json=body.startswith(_JSON_STARTS))):
            return

        def note(field: Field, value: str | int) -> str | int:
            if secret := self._secret_in(field, value):
                by_name.setdefault(field.name, []).append(secret)
                if secret not in self._by_secret:
                    self._by_secret[secret] = _stand_in(secret, self._number)
                    self._number += 1
            return value

        _visited(message, body, note)

    def _secret_in(self, field: Field, value: str | int) -> str | None:
        text = str(value)
        secret = text[scheme.end() :] if (scheme := _SCHEME.match(text)) else text
        if field.secrecy is Secrecy.CERTAIN:
            is_folder = field.name == "pwd" and text.startswith(("/", "~/"))
            is_secret = len(secret.strip()) >= _SHORTEST and not is_folder
        elif field.secrecy is Secrecy.MAYBE and not field.is_streamed:
            is_secret = _may_be_credential(secret)
        else:
            is_secret = (
                looks_secret(text) and _may_be_credential(secret) and not is_harmless(field.name)
            )
        is_kept = secret == PLACEHOLDER or plain_name(field.name) in self._keep
        return secret if is_secret and not is_kept else None

    def message(self, message: Message) -> Message:
        """A copy with stand-ins, or the message itself if it holds no secret."""
        if not self or not (body := _decoded(message)):
            return message
        if (swapped := _visited(message, body, self._swap)) == body:
            return message
        headers = [
            (name, str(len(swapped)) if name == "content-length" else value)
            for name, value in message.headers
            if name != "content-encoding"
        ]
        return dataclasses.replace(message, headers=headers, body=swapped)

    def _swap(self, field: Field, value: str | int) -> str | int:
        if field.name in ("role", "type") or plain_name(field.name) in self._keep:
            return value  # whatever someone's password is
        if isinstance(value, str):
            return self.text(value)
        digits = str(value)
        is_secret = field.secrecy or len(digits) >= _SHORTEST_IN_TEXT
        stand_in = self._by_secret.get(digits, "")
        return int(stand_in) if is_secret and stand_in.isdecimal() else value

    def text(self, text: str, plain_words: bool = True) -> str:
        if text in self._by_secret:
            return self._by_secret[text]

        def swap(found: re.Match[str]) -> str:
            is_left = not plain_words and _PLAIN_WORD.fullmatch(found[0])
            return found[0] if is_left else self._spellings[found[0]]

        return self._sought().sub(swap, text)

    def _sought(self) -> re.Pattern[str]:
        if self._pattern is None:
            room = _MOST_SOUGHT
            for secret, stand_in in self._by_secret.items():
                if _SHORTEST_IN_TEXT <= len(secret) <= room:
                    room -= len(secret)
                    self._spellings |= dict.fromkeys(_spellings(secret), stand_in)
            longest_first = sorted(self._spellings, key=len, reverse=True)
            self._pattern = re.compile("|".join(map(_as_pattern, longest_first)) or "(?!)")
        return self._pattern

    def _value(self, value: Json) -> Json:
        return in_json(value, self._swap)

    def run(self, run: Run) -> Run:
        """A copy with stand-ins in all that the run was given and said. Names stay."""
        if not self:
            return run
        run = Run.from_json(run.to_json())
        for call in run.calls:
            self._swap_fields(call, "arguments", "result", "impact")
            self._swap_fields(call.raised, "message", "details")
        changed = set()
        for index, turn in enumerate(run.turns):
            before = turn.to_json()
            self._swap_fields(turn, "text", "error")
            for asked in turn.asked:
                self._swap_fields(asked, "arguments")
            if turn.to_json() != before or (turn.raw and self.text(turn.raw) != turn.raw):
                turn.raw = None  # a stream spells a secret in pieces, where it cannot be found
                changed.add(index)
        for blocked in run.blocked:
            self._swap_fields(blocked, "target", "allow")
        self._swap_fields(run.error, "message")
        self._swap_fields(run, "answer", "told", "opening")
        run.system_prompt = run.system_prompt and self.text(run.system_prompt, plain_words=False)
        if run.requests:
            self._model_requests(run.requests, changed)
        return run

    def _swap_fields(self, record: object, *names: str) -> None:
        for name in names if record else ():
            setattr(record, name, self._value(getattr(record, name)))

    def _model_requests(self, requests: ModelRequests, changed_turns: set[int]) -> None:
        """Digests are made again, since a guess at a password could be checked against one."""
        for setup in requests.setups:
            # A password such as "password" is in many a prompt, which a replay has unchanged.
            system = setup.system and self.text(setup.system, plain_words=False)
            if system != setup.system:
                setup.system = system
                fields = setup.parameters, system, setup.tools, setup.layout
                setup.digest = digest_of(as_text([setup.endpoint, setup.model, *fields]))
        for message in requests.messages:
            if message.text and (value := self._value(message.value)) != message.value:
                message.text = as_text(value)
                message.digest = digest_of(message.text)
        for sent in requests.sent:
            messages = "".join(message.digest for message in requests.messages_of(sent))
            sent.digest = digest_of(requests.setup_of(sent).digest + messages)
            if sent.response and "json" in sent.content_type and "nd" not in sent.content_type:
                whole = Response(200, body=zlib.decompress(sent.response))
                sent.response = zlib.compress(self.message(whole).body, 1)
            elif sent.response:
                streamed = zlib.decompress(sent.response).decode(errors="replace")
                if sent.turn in changed_turns or self.text(streamed) != streamed:
                    sent.response = None


def _decoded(message: Request | Response) -> bytes:
    """Empty for a body that cannot be read, which then stays as it is."""
    if header(message.headers, "content-encoding") is None:
        return message.body
    try:
        return decoded_body(message.headers, message.body, MOST_BYTES)
    except RecordError:
        return b""


def _visited(message: Request | Response, body: bytes, visit: Visit) -> bytes:
    try:
        return in_body(body, (header(message.headers, "content-type") or "").lower(), visit)
    except (RecursionError, ValueError):  # it cannot be written again, so it is not kept
        return b""


def _credentials_in(header_name: str, value: str) -> Iterator[str]:
    """Narrower than what the copy drops, since `X-Auth-User` may decide what the agent does."""
    if header_name.lower() == "cookie":
        cookies = (each.strip().partition("=") for each in value.split(";"))
        values = [
            text.strip('"')
            for name, _, text in cookies
            if is_secret_field(name) or names_a_session(name) or looks_secret(text)
        ]
    elif is_secret_field(header_name) or (looks_secret(value) and not is_harmless(header_name)):
        values = [value.strip().rpartition(" ")[2]]
    else:
        return
    yield from filter(_may_be_credential, dict.fromkeys([*values, *map(unquote, values)]))


def _may_be_credential(text: str) -> bool:
    return (
        len(text) >= _SHORTEST_ANYWHERE
        and not _PLAIN_WORD.fullmatch(text)
        and (" " not in text or "=" in text)  # as in a list of cookies
        and any(map(str.isalnum, text))
    )


def _stand_in(secret: str, number: int) -> str:
    if _UUID.fullmatch(secret):
        return f"00000000-0000-4000-8000-{number:012}"
    if _NUMBER.fullmatch(secret) and len(secret) <= _LONGEST:
        count = sum(map(str.isalnum, secret))
        digits = iter(_digits(count, number))
        return "".join(next(digits) if each.isalnum() else each for each in secret)
    # With a symbol only if the secret has one, and padded so that base64 still decodes.
    is_base64 = re.fullmatch(r"[A-Za-z0-9+/=]+", secret)
    text = f"Standin{number}" if is_base64 else f"Stand-in{number}"
    length = max(len(text), min(len(secret), _LONGEST))
    return text.ljust(length + -length % 4 * bool(is_base64), "x")


def _digits(count: int, number: int) -> str:
    if not 13 <= count <= 19:
        return str(10**count - 1 - number % 10 ** max(1, count - 1))
    start = f"4{number:0{count - 2}}"  # a card's number, with its check digit
    doubled = (int(d) * (2 - i % 2) for i, d in enumerate(reversed(start)))
    return start + str(-sum(sum(divmod(each, 10)) for each in doubled) % 10)


def _spellings(secret: str) -> Iterable[str]:
    """As it is, and as JSON, Python's `repr` and a URL write it."""
    raw = secret.encode(errors="replace")
    quoted = json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)
    return {secret, *(each[1:-1] for each in quoted), quote(raw, safe=""), quote_plus(raw)}


def _as_pattern(spelling: str) -> str:
    text = re.escape(spelling)
    if len(spelling) >= _SHORTEST_ANYWHERE and not spelling.isalpha() and not spelling.isdecimal():
        return text
    return rf"{text}(?<![\w-]{text})(?<!\d\.{text})(?![\w]|[.-]\d)"
