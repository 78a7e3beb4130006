"""What an accept covers: the rate, directions and sizes that the person saw.

An accept is text, so that a store, a form and a command line hold it alike:

    changed_effect:refund:amount@rate=0.4,up=1.02

That covers amounts up to 2% higher, in about 40% of requests. A key by itself has no bounds,
so commands pass what a person typed through `with_bounds`.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from diffing.comparing._findings import UNBOUNDED, Finding, FindingTotal
from diffing.gate._verdict import percent
from diffing.stats._betting import FAIL_BETS, Below

FACTORS = ("up", "down")
TIMES = "times"  # the direction of a ratio, such as cost

_ANY = "any"  # a factor in either direction, and every change that has no size
_BY_ITSELF = f"rate=1,{_ANY}=1.25"
_SIZELESS = ("answers", "untested:*")
_SMALL_FACTORS = (1.02, 1.1, 1.25, 1.5)
_NUMBER = r"\d+(?:\.\d+)?(?:e[+-]?\d+)?"
_BOUNDED = re.compile(rf"(.+)@(rate={_NUMBER}(?:,[^=,@]+={_NUMBER}|,#[0-9a-f]+)*)")
# A figure that a person saw is an estimate, so more of the same traffic must have some room.
_RATE_ROOM, _RATE_MARGIN, _TIMES_ROOM = 1.5, 0.01, 1.25
_RATE_ALPHA = 0.25
_WORDS = {
    "added": "an added value",
    "removed": "a removed value",
    "other": "any other value",
    "unasked": "with no question before it",
}


def sizes_of(finding: Finding) -> list[str]:
    """Such as `up=1.02`. They are rounded up to a few steps, so they hold no user's figure."""
    return [f"{way}={_step(way, size):g}" for way, size in sorted(finding.sizes.items())]


def _step(way: str, size: float) -> float:
    size = min(round(size, 6), UNBOUNDED)
    if way in FACTORS and size <= _SMALL_FACTORS[-1]:
        return next(step for step in _SMALL_FACTORS if size <= step)
    unit = 10.0 ** math.floor(math.log10(max(size, 1)))
    return next(unit * step for step in (1, 2, 5, 10) if size <= unit * step)


def read_size(size: str) -> tuple[str, float]:
    way, _, number = size.rpartition("=")
    return way, float(number)


@dataclass(frozen=True, slots=True)
class Scope:
    rate: float = 1.0
    sizes: Mapping[str, float] = field(default_factory=dict)  # the largest in each direction
    parts: frozenset[str] = frozenset()  # digests of a review item's parts

    @classmethod
    def of(
        cls, rate: float | None, sizes: Iterable[str] = (), parts: Iterable[str] = ()
    ) -> "Scope":
        digests = (hashlib.sha256(part.encode(errors="replace")).hexdigest()[:10] for part in parts)
        share = 1.0 if rate is None else min(1.0, float(f"{rate:.2g}"))
        return cls(share, dict(sorted(map(read_size, sizes))), frozenset(digests))

    @classmethod
    def of_finding(cls, total: FindingTotal, compared: int, sizes: Iterable[str] = ()) -> "Scope":
        return cls.of(total.candidate / max(compared, 1), [*total.sizes, *sizes])

    @classmethod
    def read(cls, text: str) -> "Scope":
        rate, *rest = text.split(",")
        sizes = dict(read_size(each) for each in rest if "=" in each)
        parts = frozenset(each[1:] for each in rest if "=" not in each)
        return cls(read_size(rate)[1], sizes, parts)

    def __str__(self) -> str:
        sizes = (f"{way}={size:g}" for way, size in sorted(self.sizes.items()))
        return ",".join([f"rate={self.rate:g}", *sizes, *(f"#{p}" for p in sorted(self.parts))])

    def __or__(self, other: "Scope") -> "Scope":
        sizes = dict(sorted([*self.sizes.items(), *other.sizes.items()]))
        return Scope(max(self.rate, other.rate), sizes, self.parts | other.parts)

    @property
    def most_rate(self) -> float:
        return self.rate * _RATE_ROOM + _RATE_MARGIN

    @property
    def most_times(self) -> float:
        return self.sizes.get(TIMES, 0) * _TIMES_ROOM

    def has_size(self, way: str, size: float) -> bool:
        if (small := self.sizes.get(_ANY)) and size <= (small if way in FACTORS else 1):
            return True
        return size <= (self.most_times if way == TIMES else self.sizes.get(way, 0))

    def has_rate(self, rate: float, among: int) -> bool:
        if rate <= self.most_rate:
            return True
        negated = {-1.0: rate * among, 0.0: (1 - rate) * among}
        return not Below(negated, 0, _RATE_ALPHA, FAIL_BETS).shown(-self.most_rate)

    def covers(self, seen: "Scope", among: int) -> bool:
        has_sizes = all(self.has_size(way, size) for way, size in seen.sizes.items())
        return has_sizes and seen.parts <= self.parts and self.has_rate(seen.rate, among)

    def sizes_in_words(self) -> Iterator[str]:
        for way, size in sorted(self.sizes.items()):
            if way in FACTORS and size >= UNBOUNDED:
                yield f"{way} by any amount"
            elif way in FACTORS and size < 2:
                yield f"{way} by at most {percent(size - 1)}"
            elif way in FACTORS:
                yield f"{way} by a factor of at most {size:,.0f}"
            elif way == _ANY:
                yield f"any change that moves no number by over {percent(size - 1)}"
            elif way == TIMES:
                yield f"{size:g} times as much"
            elif way == "calls":
                yield f"at most {size:,.0f} in a request"
            else:
                yield _WORDS.get(way, f"{way.removeprefix('amount:')} at most {size:,.0f}")

    def in_words(self) -> str:
        rate = [f"in about {percent(self.rate)} of requests"] * (self.rate < 1)
        return "; ".join([*self.sizes_in_words(), *rate]) or "as it was then"


def read_accept(accept: str) -> tuple[str, Scope | None]:
    """The key, and its bounds if it has any."""
    found = _BOUNDED.fullmatch(accept)
    return (found[1], Scope.read(found[2])) if found else (accept, None)


def with_bounds(typed: Iterable[str]) -> frozenset[str]:
    """An option stays in a script for later candidates, so a key by itself covers little."""
    return frozenset(
        each if each in _SIZELESS or _BOUNDED.fullmatch(each) else f"{each}@{_BY_ITSELF}"
        for each in typed
    )


def read_accepts(accepts: Iterable[str]) -> dict[str, Scope | None]:
    """Several accepts of one key cover what any of them does."""
    scopes: dict[str, Scope | None] = {}
    for key, scope in map(read_accept, accepts):
        earlier = scopes.get(key, scope)
        scopes[key] = earlier and scope and earlier | scope
    return scopes
