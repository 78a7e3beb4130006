from dataclasses import dataclass, field

from shadow_core._record import Json, Record


@dataclass(slots=True)
class AskedCall(Record):
    """A tool call as the model asked for it, whether or not it then ran."""

    tool: str
    arguments: Json = None  # parsed; the raw text where it is not valid JSON
    id: str | None = None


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

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None or self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens
