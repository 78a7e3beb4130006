"""How often each shadow side showed each finding, whichever check it feeds.

A count's key is `seen#NAME|HOW|`. NAME is a finding's key, or `KEY@SIZE` for its sightings of one
size. HOW is a field of `Sightings`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields

from diffing.comparing._comparison import Comparison, Diff
from diffing.comparing._findings import Finding
from diffing.gate._accepts import FACTORS, sizes_of
from diffing.gate._scores import UNLISTED

SEEN, SIZED = "seen#", "@"
_ALIKE = 2  # sizes within this factor, in one request, are one change that both sides made


@dataclass(slots=True)
class Sightings:
    """Each field is a number of conversations."""

    candidate: float = 0.0
    control: float = 0.0
    more: float = 0.0  # the candidate showed it more often than the control
    fewer: float = 0.0
    alone: float = 0.0  # the candidate showed it where no control ran to the end
    explained: float = 0.0  # a failed run showed it, and the failure is to blame

    def __add__(self, other: "Sightings") -> "Sightings":
        return Sightings(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def above(self) -> float:
        """A missing control is taken to have done as it does elsewhere."""
        return self.more + (0.0 if self.control else self.alone)


def sightings_in(comparison: Comparison) -> list[str]:
    """`NAME|HOW` for each way in which one request counts."""
    control = comparison.control
    ran = bool(control and not (control.error and control.error.kind == "unusable"))
    ours, we_failed = _own(comparison.candidate_diff)
    theirs, they_failed = _own(comparison.control_diff) if ran else ({}, True)
    mine, others = _names(ours, {}), _names(theirs, ours)
    seen = [f"{name}|candidate" for name in mine] + [f"{name}|control" for name in others]
    # A run that failed had no chance to show what the other showed, but for another failure.
    for name in mine.keys() - others.keys():
        is_paired = ran and (not they_failed or mine[name].kind == "error")
        seen.append(f"{name}|{'more' if is_paired else 'alone'}")
    for name in others.keys() - mine.keys():
        if not we_failed or others[name].kind == "error":
            seen.append(f"{name}|fewer")
    for diff, own in ((comparison.candidate_diff, ours), (comparison.control_diff, theirs)):
        rest = {f.key: f for f in diff.findings if f.key not in own} if diff else {}
        seen += [f"{name}|explained" for name in _names(rest, {})]
    return sorted(set(seen))


def _own(diff: Diff | None) -> tuple[dict[str, Finding], bool]:
    """Its findings, less the calls that a failure kept it from making, and whether it failed."""
    findings = diff.findings if diff else []
    failed = any(finding.kind == "error" for finding in findings)
    return {f.key: f for f in findings if not (failed and f.kind.startswith("missing"))}, failed


def _names(findings: Mapping[str, Finding], other: Mapping[str, Finding]) -> dict[str, Finding]:
    names = dict(findings)
    for key, finding in findings.items():
        like = other[key] if key in other and _are_alike(finding, other[key]) else finding
        names |= {f"{key}{SIZED}{size}": finding for size in sizes_of(like)}
    return names


def _are_alike(one: Finding, other: Finding) -> bool:
    """As two timestamps are, of which one is always the later."""
    return one.sizes.keys() == other.sizes.keys() and all(
        size == other.sizes[way]
        or (way in FACTORS and 1 / _ALIKE < size / other.sizes[way] < _ALIKE)
        for way, size in one.sizes.items()
    )


def sighting_counts(
    requests: Iterable[tuple[list[str], float]],
) -> Iterator[tuple[str, float, str]]:
    """Of one conversation, from its requests' sightings and weights: key, share and fallback."""
    times: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for seen, weight in requests:
        for each in seen:
            name, _, how = each.rpartition("|")
            times[name][how] += weight
    for name, own in times.items():
        excess = own["more"] - own["fewer"]
        for how, amount in (own | {"more": excess, "fewer": -excess}).items():
            if amount > 1e-9:
                pooled = "explained" if SIZED in name else how  # its finding is counted already
                yield f"{SEEN}{name}|{how}|", min(amount, 1.0), f"{SEEN}{UNLISTED}|{pooled}|"


def read_sightings(counts: Mapping[str, int], weight: int) -> dict[str, dict[str, Sightings]]:
    """By a finding's key, and then by size. The size "" is the finding as a whole."""
    amounts: dict[str, Counter[str]] = defaultdict(Counter)
    for key, amount in counts.items():
        if amount and key.startswith(SEEN):
            name, how, _ = key.removeprefix(SEEN).rsplit("|", 2)
            amounts[name][how] = amount
    found: dict[str, dict[str, Sightings]] = defaultdict(lambda: {"": Sightings()})
    for name, own in amounts.items():
        key, _, size = name.partition(SIZED)
        found[key][size] = Sightings(**{how: amount / weight for how, amount in own.items()})
    return dict(found)
