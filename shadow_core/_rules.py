from dataclasses import dataclass, field

from shadow_core._record import Record


@dataclass(slots=True)
class ArgumentRules(Record):
    """When two calls of one tool count as the same call. Each entry is a nested path."""

    ignore: list[str] = field(default_factory=list)
    unordered: list[str] = field(default_factory=list)
    tolerance: dict[str, float] = field(default_factory=dict)
    case_insensitive: list[str] = field(default_factory=list)
    free_text: list[str] = field(default_factory=list)
