"""What dispatch knows about a tool, whether a decorator or a framework's adapter describes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shadow_core.record import Json
from shadow_core.run import Source, ToolKind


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
    read_if: Callable[[Any], object] | None = None  # from the arguments, of a write
    tape: bool = True
    merge: Callable[[Any, str, Any], Any] | None = None  # loaded, a save's name, its arguments
    declared: bool = False  # by its author, and not by an adapter


@dataclass(slots=True)
class Answer:
    """How a call is answered. With the source `live`, the real tool runs."""

    source: Source
    value: Any = None
    error: BaseException | None = None
    produce: Callable[[], Any] | None = None  # makes the value; the author's code, so it may raise
    delay: float = 0.0
    rejected: bool = False
