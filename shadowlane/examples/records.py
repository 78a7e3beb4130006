"""An example: a conversation that is kept because a result rests on it."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Self

from diffing import Comparison
from shadow_core.record import Record
from shadow_core.run import Call, Run
from shadow_store.status import Pair
from shadow_store.stored import StoredComparison, StoredRequest

# Live comparisons are kept by the worker, and open under their own ids.
SOURCES = ("backtest", "canary", "case", "drill", "judge", "smoke")
MAX_KEPT = 1000  # of each source
MAX_EXCHANGES = 50  # of one example
SHARE_OF_BYTES = 1 / 16  # of retention.max_bytes, for each source

_ID = re.compile(f"({'|'.join(SOURCES)})-[0-9a-f]{{12}}")


def example_id(source: str, *parts: object) -> str:
    """The same parts give the same id, such as `drill-3fa2c1d09e7b`."""
    return f"{source}-{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]}"


def source_of(id: str) -> str | None:
    """None if it is no example's id."""
    found = _ID.fullmatch(id)
    return found[1] if found else None


@dataclass(slots=True)
class Exchange(Record):
    """One request, with one side's run or with a comparison."""

    id: str
    at: float
    request: StoredRequest | None = None
    said: str = ""  # the user's message, where the request is not known
    run: Run | None = None
    comparison: Comparison | None = None
    writes: list[str] = field(default_factory=list)  # tools that write, whatever `run` declares
    cut: bool = False  # something was too long to keep whole

    @classmethod
    def of(cls, stored: StoredComparison) -> Self:
        return cls(
            stored.id, stored.at, stored.request, comparison=stored.comparison, cut=stored.cut
        )

    def as_stored(self) -> StoredComparison | None:
        """In the form that the views of live comparisons take."""
        if (comparison := self.comparison) is None:
            return None
        candidate = comparison.candidate
        pair = Pair(comparison.primary.version, candidate.version, candidate.build, "", 0)
        request = self.request or StoredRequest("", "", body=self.said)
        return StoredComparison(self.id, self.at, pair, request, comparison, cut=self.cut)

    def is_write(self, call: Call) -> bool:
        if self.comparison:
            return self.comparison.is_write(call)
        may_write = call.tool in self.writes or call.kind == "write"
        return may_write and not (call.handoff or call.only_reads)


@dataclass(slots=True)
class Example(Record):
    id: str  # from `example_id`
    title: str  # the result that it belongs to, such as "Backtest of v2"
    exchanges: list[Exchange]
    group: str = ""  # that result's id
    tags: list[str] = field(default_factory=list)  # findings' keys, say; these are not redacted
    notes: list[str] = field(default_factory=list)  # what to look for in it
    conversation: str | None = None  # the digest of its key
    side: str = ""  # whose the runs are, where there is no comparison
    back: str = ""  # the path of the result's page
    case: str = ""  # the name of the case that it ran
    left_out: int = 0  # requests that there was no room for


@dataclass(slots=True)
class ExampleHead(Record):
    """What a list shows of an example, and what an erasure finds it by."""

    id: str
    at: float  # of its first request
    title: str
    said: str
    requests: list[str]
    group: str = ""
    tags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    conversation: str | None = None
    side: str = ""
    case: str = ""
