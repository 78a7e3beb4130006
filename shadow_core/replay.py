"""The protocol between Shadowlane and the middleware inside an agent."""

import zlib
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from shadow_core.arguments import ArgumentRules
from shadow_core.caller import Caller
from shadow_core.errors import RecordError
from shadow_core.record import Json, Record
from shadow_core.reuse import Reuse
from shadow_core.run import Blocked, Call, Mode, Run, ToolKind
from shadow_core.same_as import SameAs
from shadow_core.sent_requests import PutBack
from shadow_core.traffic import Request, Response

# Raise it when a check comes to rely on something that earlier agents do not report. They are then
# told to upgrade, and get no replays and no pass. docs/reference/protocol.md gives the number too.
PROTOCOL = 2

HEADER_PREFIX = "x-shadowlane-"
RUN_HEADER = "x-shadowlane-run"  # gateway to live agent: record this request under this id
VERSION_HEADER = "x-shadowlane-version"  # live agent to gateway: a run will follow
GATEWAY_HEADER = "x-shadowlane-gateway"  # gateway to live agent: this request is counted already
MODE_HEADER = "x-shadowlane-mode"  # the middleware's mark, on every reply under PATH_PREFIX
TOKEN_HEADER = "x-shadowlane-token"
FOR_HUB_HEADER = "x-shadowlane-for-hub"  # on a live agent's runs, so that a gateway refuses them

PATH_PREFIX = "/.shadowlane"
REPLAY_PATH = "/.shadowlane/replay"  # GET is the handshake, POST a replay
CODE_PATH = "/.shadowlane/code"  # GET gives Sources
# With a name after it, the target of a call of `@dryrun.entry`. No user's request can have it.
ENTRY_PATH = "/.shadowlane/entry/"
ENVELOPE_TYPE = "application/x-shadowlane-envelope"
MAX_ENVELOPE_BYTES = 64 * 2**20
_COMPRESS_UP_TO = 2**12

# A counter: the writes, saves and stopped side effects in no run, since the first replay began.
LATE_EFFECTS = "late_effects"


@dataclass(slots=True)
class DeclaredTool(Record):
    kind: ToolKind | None = None  # None: a framework's tool, of which the code says nothing
    origin: str = ""  # where it was declared or found, for `doctor`
    read_if: bool = False  # a write, some of whose calls the code takes for reads


@dataclass(slots=True)
class WallRefusal(Record):
    kind: str  # "connection" or "file"
    target: str
    count: int = 1


@dataclass(slots=True)
class WallStatus(Record):
    up: bool
    reason: str | None = None  # why the launcher could not give one; None if there was no launcher
    refused: list[WallRefusal] = field(default_factory=list)  # since the launcher started

    def absence(self) -> str:
        if self.reason:
            return f"its system cannot give the wall ({self.reason})"
        return "it is not behind the wall; start it with `shadowlane shadow -- COMMAND`"


@dataclass(slots=True)
class Handshake(Record):
    mode: Mode
    version: str
    build: str  # a fingerprint of the agent's code
    tools: dict[str, DeclaredTool] = field(default_factory=dict)
    instrumented: bool = False
    frameworks: list[str] = field(default_factory=list)
    hub: str | None = None
    counters: dict[str, int] = field(default_factory=dict)  # limits hit, runs dropped, own faults
    wall: WallStatus | None = None  # None: a live process, or an SDK that has no wall
    without_adapter: list[str] = field(default_factory=list)  # agent frameworks that it imported
    unguarded: list[str] = field(default_factory=list)  # connections that no guard understands
    stopped_in_reads: list[Blocked] = field(default_factory=list)  # the first few, for `doctor`
    protocol: int = PROTOCOL
    model_endpoints: list[str] = field(default_factory=list)  # that its code lists
    # The fingerprint of each function that a replay stands in for, by the name of its calls.
    # Several under one name have a space between them.
    code: dict[str, str] | None = None
    process: str | None = None  # a digest of its environment, a `-`, and a random name

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """A handshake that is read without `protocol` has protocol 1, and not this release's."""
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(
            lambda fields: {"protocol": 1} | fields if isinstance(fields, dict) else fields,
            handler(source),
        )


@dataclass(slots=True)
class Sources(Record):
    """The code behind each fingerprint, without its secrets, for a diff."""

    sources: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class ToolPolicy(Record):
    """What the config says about one tool."""

    kind: ToolKind | None = None
    tape: bool = True
    aliases: list[str] = field(default_factory=list)  # its other names, in either version
    rules: ArgumentRules = field(default_factory=ArgumentRules)
    proposal: bool = False  # it runs only as a recorded call; any other ask for it waits
    same_as: list[SameAs] = field(default_factory=list)
    always_writes: bool = False  # some version declares it with no `read_if`, so none counts


@dataclass(slots=True)
class KnownTools(Record):
    """What the primary has shown of tools that no code covers. Any other stops a replay."""

    may_offer: list[str] | None = None  # None: any, since no run of the primary has been seen
    may_ask: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Fault(Record):
    """A drill's fault: on the `nth` call of a tool (from 1), or else by `probability`."""

    tool: str  # or "*"
    kind: Literal["timeout", "429", "5xx", "empty", "latency", "one_of_parallel"]
    probability: float = 1.0
    nth: int | None = None
    seconds: float = 1.0  # for `latency`


@dataclass(slots=True)
class Envelope(Record):
    id: str
    request: Request
    tape: list[Call] = field(default_factory=list)
    tools: dict[str, ToolPolicy] = field(default_factory=dict)
    deadline: float = 120.0  # seconds from receipt, so that clocks need not agree
    max_turns: int = 50
    max_response_bytes: int = 8 * 2**20
    live_reads: bool = True  # False for cases: a read that misses the tape fails instead
    faults: list[Fault] = field(default_factory=list)
    seed: int = 0
    caller: Caller | None = None  # from the primary's run
    reuse: Reuse | None = None
    put_back: PutBack | None = None
    without_thinking: bool = False  # send the model only the thinking that it gave this replay
    keep_memory: bool = False  # give back what the run has saved, as `Run.memory`
    memory: Json = None  # an earlier replay's, which this one begins with
    known_tools: KnownTools | None = None  # None: no tool stops the replay
    model_endpoints: list[str] = field(default_factory=list)  # that the config lists
    serves_user: bool = False  # a read-only stage may give the response to a user
    stand_ins: list[str] = field(default_factory=list)  # from the primary's run
    brief: bool = False  # the run need not repeat its prompt, or anything that `reuse` offered

    def seal(self) -> bytes:
        """Compressed, so that a catch-all route cannot mistake it for the request inside."""
        data = self.to_json()
        # A large one is only framed, since deflating it costs more than sending it.
        return zlib.compress(data, 0 if len(data) > _COMPRESS_UP_TO else 1)

    @classmethod
    def unseal(cls, sealed: bytes, max_bytes: int = MAX_ENVELOPE_BYTES) -> Self:
        inflater = zlib.decompressobj()
        try:
            data = inflater.decompress(sealed, max_bytes)
        except zlib.error as error:
            raise RecordError(f"not a replay envelope: {error}") from None
        if inflater.unconsumed_tail:
            raise RecordError(f"the replay envelope is larger than {max_bytes} bytes")
        return cls.from_json(data)


@dataclass(slots=True)
class Replayed(Record):
    """The body of a 200 reply to an envelope."""

    run: Run
    response: Response | None = None  # None if the app never began one
    left_running: bool = False  # with `serves_user`: work that the run started had not ended
    late_effects: int = 0  # the process's counter of that name


@dataclass(slots=True)
class RunBatch(Record):
    """The body of `POST /v1/runs`, sent with `Authorization: Bearer`."""

    runs: list[Run]
