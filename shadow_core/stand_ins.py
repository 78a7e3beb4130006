"""Replaces the secrets in a request, its response and its run.

Each secret gets a stand-in of its own that has its shape, so that a replay passes the app's
validation, matches the tape, and still shows if a candidate passes on the wrong one. Those of the
bodies are numbered in the order found. So they tell nothing of the value, and a gateway and an
agent arrive at the same ones without a shared key. A secret that only the run holds gets a
`tape_stand_in`.
"""

import dataclasses
import json
import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar
from urllib.parse import parse_qsl, unquote

from shadow_core.body_fields import Field, Visit, in_body, in_json
from shadow_core.errors import RecordError
from shadow_core.record import Json
from shadow_core.run import Run
from shadow_core.secret_finder import (
    PLAIN_WORD,
    SecretFinder,
    credentials_in,
    may_be_credential,
    run_may_hold_secret,
)
from shadow_core.secret_names import (
    PLACEHOLDER,
    may_hold_secret,
    names_a_secret,
    parameter_names,
    plain_name,
)
from shadow_core.secret_shapes import (
    as_pattern,
    is_spelt_in,
    spellings,
    stand_in,
    tape_stand_in,
)
from shadow_core.sent_requests import ModelRequests, as_text, digest_of
from shadow_core.text_secrets import Found, in_output, in_urls
from shadow_core.traffic import Request, Response, decoded_body, header

MOST_BYTES = 64 * 2**20  # that a compressed body is expanded to
Message = TypeVar("Message", Request, Response)

_SHORTEST_IN_TEXT = 4  # a short value recurs by chance
_MOST_SOUGHT = 4096  # characters of secrets that are looked for inside other text
_FIRST_OF_RESPONSE = 51
_JSON_STARTS = (b"{", b"[", b"data:", b"event:")
_LONG_WORD = re.compile(r"[\w.~+-]{20,}")


class StandIns:
    """The secrets of one request. It is false if there are none.

    `keep` holds the `plain_name` of each field that a replay needs as it is.
    """

    def __init__(self, request: Request, response: Response, keep: Collection[str] = ()) -> None:
        self._keep = keep
        self._finder = SecretFinder(keep)
        self._messages: tuple[Request | Response, ...] = request, response
        self._target = ""
        self._other_headers: list[bytes] = []
        self._in_place: dict[str, str] = {}  # secrets, by the text around them
        self._in_headers: list[str] = []
        self._by_secret: dict[str, str] = {}
        self._spellings: dict[str, str] = {}
        self._words: set[str] = set()  # URLs' passwords that mean something else elsewhere
        self._is_crowded = False
        self._in_response: dict[str, list[str]] = {}  # secrets, by their field's name
        self._pattern: re.Pattern[str] | None = None
        self._number = 1
        self._find_in(request, {})
        self._number = max(self._number, _FIRST_OF_RESPONSE)
        self._find_in(response, self._in_response)

    def __bool__(self) -> bool:
        return bool(self._by_secret)

    def add_query(self, target: str) -> None:
        """The copy has lost these parameters, but the primary's run may still hold their values."""
        self._target = target
        path, _, query = target.partition("?")
        fields = parse_qsl(query) if query and may_hold_secret(query) else []
        by_name = dict(fields)
        for name, value in fields:
            field = Field().inner(parameter_names(by_name, name, path))
            if field.secrecy and (secret := self._finder.whole_secret(field, value)):
                self._by_secret.setdefault(secret, PLACEHOLDER)

    def add_headers(self, fields: Iterable[Sequence[bytes]], *bodies: Request | Response) -> None:
        """The copy has lost its credentials, but the app may have handed one to a tool."""
        others: list[bytes] = []
        credentials: list[str] = []
        for field in fields:
            name, value = field[-2].decode("latin-1"), field[-1].decode("latin-1")
            found = [] if plain_name(name) in self._keep else [*credentials_in(name, value)]
            credentials += found
            others += [] if found else [field[-1]]
        # What the copy holds elsewhere must stay on the tape, since a replay will use it.
        self._other_headers = others.copy()
        others += map(_decoded, bodies) if credentials else ()
        self._in_headers = [c for c in credentials if not any(c.encode() in o for o in others)]

    def written(self, run: Run | bytes) -> bytes:
        """The run's JSON, without its secrets. Most runs hold none, and are only searched."""
        data = run if isinstance(run, bytes) else run.to_json()
        for credential in self._in_headers:
            if credential.encode() in data:
                self._by_secret.setdefault(credential, PLACEHOLDER)
                self._pattern = None
        is_suspect = run_may_hold_secret(data)
        if not (self or is_suspect):
            return data
        parsed = Run.from_json(data)
        if is_suspect:
            self._add_tape(parsed)
        return self._swap_run(parsed).to_json() if self else data

    def _add_tape(self, run: Run) -> None:
        """A secret that the copy holds anyway, as in what the user typed, stays for the replay."""
        found = [each for each in self._finder.in_run(run) if each.secret not in self._by_secret]
        copied = self._copied(run) if found else ""
        for each in dict.fromkeys(found):
            if not is_spelt_in(copied, each.in_place or each.secret):
                self._add(each, tape_stand_in(each.secret))
                run.stand_ins.append(self._by_secret[each.secret])
        run.stand_ins = list(dict.fromkeys(run.stand_ins))

    def _copied(self, run: Run) -> str:
        path, _, query = self._target.partition("?")
        parameters = [
            value
            for name, value in parse_qsl(query)
            if not names_a_secret(name) or plain_name(name) in self._keep
        ]
        parts = [*map(_decoded, self._messages), *self._other_headers]
        kind = header(self._messages[1].headers, "content-type") or ""
        in_pieces = (
            [turn.text for turn in run.turns] if re.search("stream|ndjson|jsonl", kind) else []
        )
        texts = (part.decode(errors="replace").replace("\\/", "/") for part in parts)
        return "\n".join([unquote(path), *parameters, *texts, *in_pieces])

    def follow_tape(self, primary: Run, shadow: Run) -> None:
        """A secret of the shadow's own, such as an API key, gets the stand-in that the tape has.

        Another secret stays as it is, for the diff to see.
        """
        listed = set(primary.stand_ins)
        found = self._finder.in_run(shadow) if listed else []

        def note(field: Field, value: str | int) -> str | int:
            """The primary may have known a key by a name that it does not have here."""
            found.extend(Found("", word) for word in _LONG_WORD.findall(str(value)))
            return value

        in_json([call.arguments for call in shadow.calls] if listed else None, note)
        if found := [
            e for e in found if e.secret not in listed and tape_stand_in(e.secret) in listed
        ]:
            held = {each.secret for each in self._finder.in_run(primary)}
            for each in (each for each in found if each.secret not in held):
                self._add(each, tape_stand_in(each.secret))

    def _add(self, found: Found, replacement: str) -> None:
        if found.in_place and (
            found.secret not in self._by_secret or found.secret in self._in_place.values()
        ):
            self._in_place[found.in_place] = found.secret
        self._by_secret.setdefault(found.secret, replacement)
        self._pattern = None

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
        if not (body := suspect_body(message)):
            return

        def note(field: Field, value: str | int) -> str | int:
            for found in self._finder.in_value(field, value):
                by_name.setdefault(field.name, []).append(found.secret)
                is_new = found.secret not in self._by_secret
                self._add(found, stand_in(found.secret, self._number))
                self._number += is_new
            return value

        _visited(message, body, note)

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
            return self._by_secret.get(value, "") * bool(field.secrecy) or self.text(value)
        digits = str(value)
        is_secret = field.secrecy or len(digits) >= _SHORTEST_IN_TEXT
        swapped = self._by_secret.get(digits, "")
        return int(swapped) if is_secret and swapped.isdecimal() else value

    def text(self, text: str, plain_words: bool = True) -> str:
        pattern = self._sought()
        if text in self._by_secret and text not in self._words:
            return self._by_secret[text]

        def swap(found: re.Match[str]) -> str:
            is_left = not plain_words and PLAIN_WORD.fullmatch(found[0])
            return found[0] if is_left else self._spellings[found[0]]

        if self._is_crowded:  # the pattern had no room for some, so they are found again
            for each in (*in_urls(text), *in_output(text)):
                if new := self._by_secret.get(each.secret):
                    old = each.in_place or each.secret
                    text = text.replace(old, f":{new}@" if each.in_place else new)
        return pattern.sub(swap, text)

    def _sought(self) -> re.Pattern[str]:
        if self._pattern is None:
            room, self._spellings = _MOST_SOUGHT, {}
            self._words = {e for e in self._in_place.values() if not may_be_credential(e)}
            sought = {e: new for e, new in self._by_secret.items() if e not in self._words}
            for place, secret in self._in_place.items():
                sought |= (
                    {place: f":{self._by_secret[secret]}@"} if secret in self._by_secret else {}
                )
            self._is_crowded = sum(map(len, sought)) > room
            for secret, replacement in sought.items():
                if (len(secret) >= _SHORTEST_IN_TEXT or secret in self._in_place) and len(
                    secret
                ) <= room:
                    room -= len(secret)
                    self._spellings |= dict.fromkeys(spellings(secret), replacement)
            longest_first = sorted(self._spellings, key=len, reverse=True)
            self._pattern = re.compile("|".join(map(as_pattern, longest_first)) or "(?!)")
        return self._pattern

    def value(self, value: Json) -> Json:
        return in_json(value, self._swap)

    def run(self, run: Run) -> Run:
        """A copy with stand-ins in all that the run was given and said. Names stay."""
        return self._swap_run(Run.from_json(run.to_json())) if self else run

    def _swap_run(self, run: Run) -> Run:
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
            setattr(record, name, self.value(getattr(record, name)))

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
            if message.text and (value := self.value(message.value)) != message.value:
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


def as_on_tape(primary: Run, shadow: Run) -> StandIns:
    """What gives a shadow's own secrets the stand-ins that they have in the primary's run."""
    stand_ins = StandIns(Request("", ""), Response(0))
    stand_ins.follow_tape(primary, shadow)
    return stand_ins


def suspect_body(message: Request | Response) -> bytes:
    """The decoded body, or nothing if a fast search shows that it holds no secret."""
    body = _decoded(message)
    return body if body and may_hold_secret(body, body.startswith(_JSON_STARTS)) else b""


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
