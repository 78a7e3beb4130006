from dataclasses import dataclass, field

from shadow_core.record import Record


@dataclass(slots=True)
class Caller(Record):
    """Who sent a request, as the primary saw it. A replay sees the same."""

    address: str | None = None
    port: int = 0
    scheme: str = "http"
    # For each credential that `@dryrun.user` stands in for: header, cookie or query; its name;
    # and the text to send in its place.
    placeholders: list[tuple[str, str, str]] = field(default_factory=list)
