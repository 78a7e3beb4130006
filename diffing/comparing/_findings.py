"""One kind of difference, under a key that is the same wherever it shows."""

import functools
import hashlib
import re
from dataclasses import dataclass, field

from shadow_core.arguments import Path
from shadow_core.record import Record

_PLAIN_NAME = re.compile(r"[\w.-]{1,64}")
# A parameter's name, as opposed to a key that is itself data: an id, a date or an address.
_FIELD_NAME = re.compile(r"(?!.*\d{3})[^\W\d][\w-]{0,39}")
_AGENT_NAME = re.compile(r"[\w .,:/&'’()-]{1,64}")
_MAX_PATH_STEPS = 5
_MAX_SIZES = 8
UNBOUNDED = 1e9  # the factor of a change from or to zero, or of sign


@dataclass(slots=True)
class Finding(Record):
    key: str  # bounded; made of tool and field names, never of values
    title: str  # names are in `backticks`
    kind: str
    tool: str | None = None
    path: str | None = None
    check: str | None = None  # the check that it feeds; None if it only explains
    write: bool = False
    remedy: str | None = None  # the per-tool rule that the values suggest, such as `free_text`
    detail: str = ""  # about this one example; may quote the values at `path`
    # How far it went in this example, by direction. More is worse. `up` and `down` are the factor
    # by which a number moved; `added`, `removed` and `other` are 1; `calls` counts missing or extra
    # calls; and `amount:PATH` is a number in an extra write. Empty where it has no size.
    sizes: dict[str, float] = field(default_factory=dict)


@dataclass(slots=True)
class FindingTotal(Record):
    """A finding, and the number of comparisons in which each shadow side showed it."""

    finding: Finding
    candidate: int = 0
    control: int = 0
    examples: list[str] = field(default_factory=list)  # comparison ids
    sizes: dict[str, str] = field(default_factory=dict)  # the candidate's, each with an example

    @property
    def excess(self) -> int:
        return self.candidate - self.control


@functools.lru_cache(maxsize=4096)
def _digested(name: str) -> str:
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    start = re.match(r"[\w.-]{0,24}", name)
    return f"{start[0] if start else ''}~{digest}"


def label(name: str) -> str:
    """A name as a key holds it. A model can make up a tool name of any length and content."""
    return name if _PLAIN_NAME.fullmatch(name) else _digested(name)


def field_path(path: Path) -> str:
    """A path as a config rule would give it: without list positions, and with `*` for data."""
    steps = [step for step in path if isinstance(step, str)][:_MAX_PATH_STEPS]
    return ".".join(step if _FIELD_NAME.fullmatch(step) else "*" for step in steps) or "$"


def about_tool(
    kind: str, title: str, tool: str, *, check: str | None = None, write: bool, detail: str
) -> Finding:
    """`title` has `{}` where the tool's name goes."""
    name = label(tool)
    # An agent's name is its authors' own, and often has spaces. The key stays plain all the same.
    shown = tool if kind.endswith("_handoff") and _AGENT_NAME.fullmatch(tool) else name
    key, title = f"{kind}:{name}", title.format(f"`{shown}`")
    return Finding(key, title, kind, name, check=check, write=write, detail=detail)


def distinct(findings: list[Finding]) -> list[Finding]:
    """The first finding with each key, with the largest size that any had in each direction."""
    first: dict[str, Finding] = {}
    for finding in findings:
        sizes = first.setdefault(finding.key, finding).sizes
        for direction, size in finding.sizes.items():
            if direction in sizes or len(sizes) < _MAX_SIZES:
                sizes[direction] = max(size, sizes.get(direction, size))
    return list(first.values())


def size_of_change(before: float, after: float) -> dict[str, float]:
    """From 50 to 5,000 is `{"up": 100}`."""
    small, large = sorted((abs(before), abs(after)))
    is_bounded = (before > 0) == (after > 0) and large < small * UNBOUNDED
    return {"up" if after > before else "down": large / small if is_bounded else UNBOUNDED}
