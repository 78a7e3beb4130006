"""What dispatch knows about a tool, whether a decorator or a framework's adapter describes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shadow_core.record import Json
from shadow_core.run import Call, Source, ToolKind

if TYPE_CHECKING:
    from dryrun.runtime._recorder import Recorder


@dataclass(slots=True)
class Tool:
    name: str
    kind: ToolKind | None = None  # None: the code does not say
    saves: bool = False  # of a `state` tool: a save, not a load
    returns: Any = Any  # the annotation that results are decoded to and simulated from
    encode: Callable[[Any], Json] | None = None
    decode: Callable[[Json], Any] | None = None  # raising makes the call miss the tape
    simulate: Callable[[Any], Any] | None = None  # from the arguments
    validate: Callable[[Any], object] | None = None  # raises what the real tool would
    failed: Callable[[Any], bool] | None = None  # from the result
    impact: Callable[[Any], str | None] | None = None  # from the arguments
    tape: bool = True
    merge: Callable[[Any, str, Any], Any] | None = None  # loaded, a save's name, its arguments
    declared: bool = False  # by its author, and not by an adapter


@dataclass(slots=True)
class Invocation:
    """One call, from its start to its end."""

    tool: Tool
    arguments: Any  # as given; `call.arguments` is the copy as JSON
    kind: ToolKind  # after the code, the config and the tape have had their say
    call: Call
    recorder: "Recorder | None"  # None if the call is not being recorded
    enclosing: "Invocation | None"
    index: int | None = None  # of `call` in the run
    started: float = 0.0
    open: bool = True

    @property
    def writes(self) -> bool:
        """Whether running it could change something: a write or a save."""
        if self.kind == "state":
            # Only the config calls it state, and the config cannot tell a load from a save.
            return self.tool.saves or self.tool.kind is None
        return self.kind == "write"


@dataclass(slots=True)
class Answer:
    """How a call is answered. With the source `live`, the real tool runs."""

    source: Source
    value: Any = None
    error: BaseException | None = None
    produce: Callable[[], Any] | None = None  # makes the value; the author's code, so it may raise
    delay: float = 0.0
    rejected: bool = False
