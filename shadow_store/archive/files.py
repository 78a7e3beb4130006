"""What is inside one file of captures, and what its name tells without the key."""

import json
import math
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from shadow_core.capture import Captured

FULL_BYTES = 4 * 2**20  # of captures in one file, before compression
_NAME = re.compile(r"(\d+)-(\d+)-(\d+)-(\d+)-[0-9a-f]+\.captures")


class Filed(NamedTuple):
    """A packed capture, with what is needed to choose and order captures without parsing them."""

    id: str
    at: float
    conversation: str | None
    version: str
    tokens: int | None
    cost: float | None
    packed: bytes

    @classmethod
    def of(cls, capture: Captured) -> Self:
        seen, run = capture.mirrored, capture.primary
        return cls(
            seen.id, seen.at, seen.conversation, run.version, run.tokens, run.cost, capture.pack()
        )

    def capture(self) -> Captured:
        return Captured.unpack(self.packed)


@dataclass
class Batch:
    """A line of JSON that lists the captures, and then each of them."""

    captures: list[Filed] = field(default_factory=list)
    missed: int = 0  # captures that the archive lost since the batch before

    def to_bytes(self) -> bytes:
        rows = [(*each[:-1], len(each.packed)) for each in self.captures]
        index = json.dumps({"missed": self.missed, "captures": rows}).encode()
        return b"".join((index, b"\n", *(each.packed for each in self.captures)))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        start = data.index(b"\n") + 1
        index = json.loads(data[:start])
        batch = cls(missed=index["missed"])
        for *about, size in index["captures"]:
            batch.captures.append(Filed._make((*about, data[start : start + size])))
            start += size
        return batch


class ArchiveFile(NamedTuple):
    first: float
    last: float
    captures: int
    plain_bytes: int
    name: str
    size: int


def name_for(captures: Sequence[Filed]) -> str:
    times = [each.at * 1000 for each in captures]
    plain_bytes = sum(len(each.packed) for each in captures)
    parts = math.floor(min(times)), math.ceil(max(times)), len(captures), plain_bytes
    return "-".join((*map(str, parts), secrets.token_hex(8))) + ".captures"


def parse_name(name: str, size: int) -> ArchiveFile | None:
    """None for a file that is not the archive's, which is then left alone."""
    if not (found := _NAME.fullmatch(name)):
        return None
    first, last, captures, plain_bytes = map(int, found.groups())
    return ArchiveFile(first / 1000, last / 1000, captures, plain_bytes, name, size)
