"""What a run asked its models, and changes to that.

Nothing here is redacted, so no stored comparison keeps it.
"""

import contextlib
import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import Literal

from shadow_core.record import Json, Record

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))
_LONG = 500  # characters


def as_text(value: Json) -> str:
    """Stored digests are made from this, so its spelling must never change."""
    if _is_long_text(value):
        import pydantic_core  # not at the top, where `import dryrun` would load it

        # Nine times as fast. It spells text as json does, but not every number.
        with contextlib.suppress(ValueError):  # half a surrogate pair
            return pydantic_core.to_json(value).decode()
    return _ENCODER.encode(value)


def _is_long_text(value: Json) -> bool:
    """A string, or an object of nothing else, as most messages are."""
    parts = (*value, *value.values()) if type(value) is dict else (value,)
    return all(type(part) is str for part in parts) and sum(map(len, parts)) > _LONG


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


@dataclass(slots=True)
class Setup(Record):
    """A model request without its messages."""

    digest: str
    api: str = ""
    endpoint: str = ""  # the URL without credentials, and the provider's options after a `#`
    model: str | None = None
    parameters: dict[str, Json] = field(default_factory=dict)
    system: str | None = None
    tools: list[Json] = field(default_factory=list)
    # What the fields above leave out, such as the system prompt's role and its cache marks.
    layout: Json = None
    omitted: bool = False  # past a limit: only the digest, endpoint and model are kept


@dataclass(slots=True)
class SentMessage(Record):
    digest: str
    role: str = ""
    text: str | None = None  # as JSON; None past a limit

    @property
    def value(self) -> Json:
        return None if self.text is None else json.loads(self.text)


@dataclass(slots=True)
class SentRequest(Record):
    turn: int  # index into Run.turns
    digest: str
    setup: int
    messages: list[int] = field(default_factory=list)
    began: float = 0.0  # seconds into the run
    response: bytes | None = None  # deflated; only a whole and successful one is kept
    content_type: str = ""
    headers: list[tuple[str, str]] = field(default_factory=list)  # the response's others
    reused: int | None = None  # the primary's turn that answered it
    # See `Destination`. Both are keyed with the run's id, so they compare only within one capture.
    options: dict[str, str] | None = None
    route: str | None = None


def other_option(one: SentRequest, other: SentRequest) -> str | None:
    """The name of a header or query parameter in which two requests of one capture differ."""
    if one.options is None or other.options is None:  # recorded by an earlier release
        return None
    return min((name for name, _ in one.options.items() ^ other.options.items()), default=None)


@dataclass(slots=True)
class ModelRequests(Record):
    """Each setup and each message is listed once, and requests name them by index."""

    setups: list[Setup] = field(default_factory=list)
    messages: list[SentMessage] = field(default_factory=list)
    sent: list[SentRequest] = field(default_factory=list)
    # It had to go on from a reused response at the provider, which knows nothing of that one.
    needs_own_turns: bool = False

    def of_turn(self, turn: int) -> SentRequest | None:
        return next((each for each in self.sent if each.turn == turn), None)

    def setup_of(self, sent: SentRequest) -> Setup:
        return self.setups[sent.setup]

    def messages_of(self, sent: SentRequest) -> list[SentMessage]:
        return [self.messages[index] for index in sent.messages]

    def without(self, offered: "ModelRequests") -> "ModelRequests":
        """For a replay's reply: only the digest of each setup and message that was offered."""
        setups, messages = offered._whole()
        return replace(
            self,
            setups=[
                Setup(e.digest, omitted=True) if e.digest in setups else e for e in self.setups
            ],
            messages=[SentMessage(e.digest) if e.digest in messages else e for e in self.messages],
        )

    def fill_from(self, offered: "ModelRequests") -> None:
        """Undo `without`."""
        setups, messages = offered._whole()
        self.setups = [setups.get(each.digest, each) for each in self.setups]
        self.messages = [messages.get(each.digest, each) for each in self.messages]

    def _whole(self) -> tuple[dict[str, Setup], dict[str, SentMessage]]:
        setups = {each.digest: each for each in self.setups if not each.omitted}
        return setups, {each.digest: each for each in self.messages if each.text is not None}


@dataclass(frozen=True, slots=True)
class Change(Record):
    """`before` is the primary's and `after` the candidate's. None is absent."""

    part: Literal["endpoint", "model", "parameter", "line", "tool"]
    name: str = ""  # of a parameter or a tool, whose values are JSON
    before: str | None = None
    after: str | None = None
    fixed: bool = False  # it cannot be put back


@dataclass(slots=True)
class Counterpart(Record):
    """A setup of the candidate's, and the one that the primary used in its place."""

    candidate: Setup
    primary: Setup | None = None


@dataclass(slots=True)
class PutBack(Record):
    """The part of an envelope that asks for some changes to be undone."""

    setups: list[Counterpart] = field(default_factory=list)
    undo: list[Change] = field(default_factory=list)
    keep: list[Change] = field(default_factory=list)
