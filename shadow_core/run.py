"""What one version did for one request: its model calls and its tool calls."""

from dataclasses import dataclass, field
from typing import Literal

from shadow_core.caller import Caller
from shadow_core.received import Received
from shadow_core.record import Json, Record
from shadow_core.sent_requests import ModelRequests
from shadow_core.traffic import Response

Stop = Literal["length", "filter", "bad_call"]

MAX_OFFERED = 1000

FutureKind = Literal["asyncio", "threads"]
ToolKind = Literal["read", "write", "state"]
Cover = Literal[
    "declared",  # a function of its name is covered, though the agent could go round it
    "adapter",  # a framework runs it, and its adapter sees every call
    "harmless",  # an output tool, a handoff or a sub-agent, or asked for inside a write
]


@dataclass(slots=True)
class AskedCall(Record):
    """A tool call as the model asked for it, whether or not it then ran."""

    tool: str
    arguments: Json = None  # parsed; the raw text where it is not valid JSON
    id: str | None = None
    answered: bool | None = None  # a later request of the run gave the model a result for it
    cover: Cover | None = None
    kind: ToolKind | None = None  # as the code declares it
    runs_as: str | None = None  # the name that its calls are recorded under, if that is another


@dataclass(slots=True)
class Iteration(Record):
    """One of several times that the provider ran a model for a turn. Each is priced alone."""

    model: str | None = None  # None: the turn's
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None


@dataclass(slots=True)
class Turn(Record):
    """One model call. A count of None is unknown, which is never the same as zero."""

    model: str | None = None
    provider: str | None = None  # the host that was asked
    input_tokens: int | None = None  # includes cached tokens
    output_tokens: int | None = None  # includes reasoning tokens
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None  # US dollars; the worker prices turns, not the agent
    seconds: float | None = None
    text: str = ""
    asked: list[AskedCall] = field(default_factory=list)
    error: str | None = None
    cut_short: bool = False  # the response was closed early, broke off or could not be read
    retries: int = 0  # failed attempts at the same request, which are not turns of their own
    api: str | None = None
    raw: str | None = None  # the response body, uncompressed, if the agent opted to keep it
    cache_write_1h_tokens: int | None = None  # the part of the cache writes that is kept an hour
    iterations: list[Iteration] | None = None  # the counts above are their sums
    reused: bool = False  # answered with the primary's response, so nothing was paid for it
    # Why the provider stopped the model before it had finished: a limit on tokens, a content
    # filter or refusal, or a tool call that it could not read.
    stopped: Stop | None = None

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None or self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens


Mode = Literal["live", "shadow"]
Source = Literal["live", "tape", "simulated", "proposed"]  # proposed: asked for, and not run
Outcome = Literal[
    "ok",
    "rejected",  # returned a value that means failure
    "raised",
    "invalid",  # the arguments do not fit the tool's signature
    "unfinished",  # still running when the run ended
]
ErrorKind = Literal[
    "crash",
    "timeout",
    "turn_cap",
    "status",  # answered with a 5xx
    "unusable",  # a control that could not be reached, or is not the primary's version
]


def agreed_kind(*declared: ToolKind | None) -> ToolKind:
    """A tool is a write until declared otherwise, and whenever declarations disagree."""
    kinds = {kind for kind in declared if kind is not None}
    return kinds.pop() if len(kinds) == 1 else "write"


@dataclass(slots=True)
class Raised(Record):
    type: str  # "module:qualified.name"
    message: str = ""
    details: Json = None  # its arguments and plain attributes, only to raise it again


@dataclass(slots=True)
class Call(Record):
    """One tool call or handoff. A run lists them in the order in which they began."""

    tool: str
    arguments: Json = None  # an object by parameter name, unless the model sent something else
    kind: ToolKind | None = None  # None: the code does not say; see agreed_kind
    outcome: Outcome = "ok"
    result: Json = None
    raised: Raised | None = None
    source: Source = "live"
    turn: int | None = None  # index into Run.turns of the turn that asked for it
    handoff: bool = False  # `tool` then names the agent that took over; never a write
    impact: str | None = None
    seconds: float | None = None
    fault: str | None = None  # the drill's fault that replaced or delayed the result
    saves: bool = False  # of a `state` call: a save, not a load
    parent: int | None = None  # index into Run.calls of the call that it was made inside
    ended: int | None = None  # how many calls had begun by its end; None: it overlapped none
    delegated: bool = False  # a turn or a write happened inside it
    omitted: bool = False  # the result was past a recording limit
    types: dict[str, str] | None = None  # by place in `result`: the types that JSON does not have
    guardrail: bool = False  # of a `handoff`: `tool` names a guardrail that tripped and took over
    awaited: bool = False  # a plain function returned a coroutine, and `result` is what that gave
    only_reads: bool = False  # its tool also writes, and its arguments make this call a read
    future: FutureKind | None = None  # it returned a future or a task; `result` is what that gave

    def agreed_kind(self, configured: ToolKind | None) -> ToolKind:
        return "read" if self.only_reads else agreed_kind(self.kind, configured)

    @property
    def proposed(self) -> bool:
        return self.source == "proposed"


@dataclass(slots=True)
class Blocked(Record):
    """A side effect outside any declared write, which a shadow process stopped."""

    kind: str  # http, smtp, subprocess, file, hosted_tool, ...
    target: str
    # Inside a read, where only a person can tell whether it writes: the read, and the entry of
    # the allowlist that would let it through.
    read: str | None = None
    allow: str | None = None

    def advice(self) -> str:
        return (
            f"if it changes nothing, add dryrun.instrument(allow=[{self.allow!r}]) to both "
            "shadows, or give them that entry with `wall.allow` or `shadow --allow`. "
            "If it writes, move it into a function under @dryrun.write"
        )


@dataclass(slots=True)
class RunError(Record):
    kind: ErrorKind
    message: str = ""

    @classmethod
    def of_other_version(cls, control: "Run", primary: "Run") -> "RunError":
        return cls("unusable", f"it is {control.version}, not {primary.version}")


@dataclass(slots=True)
class FollowUp(Record):
    """A simulated request, which let a shadow's conversation go on."""

    said: str  # by the simulated user; empty if no request could be sent
    by_model: bool = False  # and not a plain yes
    answer: str | None = None
    calls: list[int] = field(default_factory=list)  # indices into Run.calls
    tokens: int | None = None
    problem: str | None = None  # why it shows less than it should: one of FOLLOW_UP_PROBLEMS
    received: Received | None = None


@dataclass(slots=True)
class Run(Record):
    id: str
    version: str = ""
    build: str = ""
    mode: Mode = "live"
    turns: list[Turn] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    blocked: list[Blocked] = field(default_factory=list)
    answer: str | None = None  # the worker reads it from the HTTP response
    status: int | None = None
    error: RunError | None = None
    seconds: float | None = None
    tainted: bool = False  # a read ran for real after either side had written
    limits_hit: list[str] = field(default_factory=list)  # recording limits that cut this run short
    system_prompt: str | None = None  # see `prompt`; dropped before a comparison is stored
    received: Received | None = None  # like `answer`, read from the HTTP response
    told: Json = None  # and so is this: its text or its JSON, where no path names the answer
    offered: list[str] = field(default_factory=list)  # the tools that the model could ask for
    uncovered: list[str] = field(default_factory=list)  # only in runs that format 2 stored
    stopped_for: list[str] = field(default_factory=list)  # uncovered tools, before they could run
    caller: Caller | None = None  # of a live request; not stored either
    opening: list[str] | None = None  # the messages of its first model request; nor are these
    requests: ModelRequests | None = None  # nor these
    # Base URLs that a live run asked as it would a model, and that its code does not list.
    unlisted_models: list[str] = field(default_factory=list)
    code: dict[str, str] | None = None  # as in the handshake; not stored with a comparison
    process: str | None = None  # likewise
    stalled: float | None = None  # of a replay's seconds, those in which its process lacked a CPU
    earlier_thinking: bool = False  # a replay's history held thinking that Claude had signed
    pauses: list[str] = field(default_factory=list)  # the ids of the interrupts that it saved
    # The ids of what waited since an earlier run: the interrupts that it loaded, and the calls
    # whose results its first turn was given.
    resumes: list[str] = field(default_factory=list)
    own_pause: bool = False  # the worker had it resume this side's pause, and not the primary's
    # With `Envelope.keep_memory`, for a later replay to go on from. Neither is stored.
    memory: Json = None  # private to the SDK
    response: Response | None = None  # the worker adds it
    follow_ups: list[FollowUp] = field(default_factory=list)  # their turns are not in `turns`
    continued: "Run | None" = None  # of the primary: the control's follow-ups from where it stopped
    stand_ins: list[str] = field(default_factory=list)  # of the secrets that only this run held
    # Of an entry's replay, the calls on stand-ins for a library's objects. None if it had no such
    # object. Not stored.
    stand_in_calls: list[Call] | None = None

    @property
    def prompt(self) -> str | None:
        """The system prompt, which `system_prompt` need not repeat from the first request."""
        return self.system_prompt or self._first_system()

    def hold_prompt_once(self) -> None:
        """It is often a third of the run."""
        if self.system_prompt == self._first_system():
            self.system_prompt = None

    def _first_system(self) -> str | None:
        return self.requests.setups[0].system if self.requests and self.requests.setups else None

    @property
    def tokens(self) -> int | None:
        """The total, known only if every turn that got an answer reported usage."""
        counts = [turn.tokens for turn in self.turns if turn.error is None]
        if not counts or None in counts:
            return None
        return sum(count or 0 for count in counts)

    @property
    def cost(self) -> float | None:
        costs = [turn.cost for turn in self.turns if turn.error is None]
        if not costs or None in costs:
            return None
        return sum(cost or 0.0 for cost in costs)

    @property
    def recorded_nothing(self) -> bool:
        """The user, the time and ids are part of the request, and no work of the agent's."""
        return not self.turns and all(
            call.kind == "state" and call.tool.startswith("dryrun.") for call in self.calls
        )
