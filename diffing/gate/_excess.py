"""The rule by which a finding holds a pass: the candidate shows it more than chance explains.

The evidence is what a gambler has won by betting on the candidate in each conversation where only
one side showed the finding. It must exceed ODDS for each finding that chance has made the control
show. Where the control has shown none, that is no evidence at all, so one sighting is enough.

Noise excuses only findings that are no graver than itself: an agent whose reads vary gets no
allowance for a wrong write. The rule has no memory, so a hold that chance made lifts by itself.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from diffing.comparing._check_list import critical_tools, is_major, is_minor
from diffing.comparing._findings import Finding, FindingTotal
from diffing.comparing._reshaped import RESHAPED
from diffing.comparing._stand_in_calls import COMPARED as ON_STAND_INS
from diffing.comparing._timing import UNREACHED
from diffing.gate._accepts import FACTORS, Scope, read_size
from diffing.gate._counts import CONVERSATIONS, USED, WEIGHT, Source
from diffing.gate._scores import UNLISTED
from diffing.gate._sightings import Sightings, read_sightings
from diffing.stats._betting import PASS_BETS, Below
from shadow_core.config.policy import Policy

ODDS = 4  # three sightings against none reach it
_SURE_ODDS = 20
_SIZE_TESTS = 2  # the sizes of a finding give chance more tries, so they need this much more
_WRITES, _OUTCOME, _PATH = range(3)
_UNLISTED = Finding("unlisted", "findings past retention.max_count_keys", "unlisted", write=True)


@dataclass(frozen=True, slots=True)
class Excess:
    key: str
    total: FindingTotal
    source: Source
    conversations: int  # of that source
    whole: Sightings
    part: Sightings  # those that hold the pass: all of them, or those of some sizes
    holding: list[str]  # the sizes in `part`, if it is not the whole
    is_sure: bool  # chance is no likely cause
    grave: str  # why only its own noise can excuse it, if that is so
    in_requests: bool  # no conversation that shows it has ended, so its requests were counted


class Findings:
    def __init__(
        self,
        sources: Mapping[Source, Mapping[str, int]],
        totals: Sequence[FindingTotal],
        policy: Policy,
    ) -> None:
        self.totals = {total.finding.key: total for total in totals}
        self._counts = sources
        self._critical = critical_tools(policy)
        self._seen = {source: read_sightings(each, WEIGHT) for source, each in sources.items()}
        self._counted = {key for seen in self._seen.values() for key in seen}
        self._add_uncounted()
        self._noisy = {
            key
            for seen in self._seen.values()
            for key, sizes in seen.items()
            if any(each.fewer for each in sizes.values())
            and self.total(key).finding.kind != "new_tool"
        }
        self._noise = [_gravity(self.total(key).finding) for key in self._noisy]

    def total(self, key: str) -> FindingTotal:
        """A finding that only a further trial showed has counts, but no total."""
        unknown = _UNLISTED if key == UNLISTED else Finding(key, key, "finding")
        return self.totals.get(key) or FindingTotal(unknown)

    def sizes(self, key: str) -> list[str]:
        own = (seen[key] for seen in self._seen.values() if key in seen)
        return [size for each in own for size in each if size and each[size].candidate]

    def _add_uncounted(self) -> None:
        """A conversation that is still open has no counts yet, but its findings are known."""
        for key, total in self.totals.items():
            counted = {size for seen in self._seen.values() for size in seen.get(key, ())}
            if not total.excess:
                continue
            for size in {"", *(total.sizes if total.excess > 0 else ())} - counted:
                ours, theirs = (1, 0) if size else (total.candidate, total.control)
                own = self._seen["agent"].setdefault(key, {})
                own[size] = Sightings(ours, theirs, ours, theirs)

    def in_excess(self, accepted: Mapping[str, Scope | None]) -> Iterator[Excess]:
        """The gravest first. Of an accepted finding, only sizes past those accepted count."""
        found: dict[str, Excess] = {}
        for source, seen in self._seen.items():
            for key, sizes in seen.items():
                if key not in found and (excess := self._excess(key, source, sizes, accepted)):
                    found[key] = excess
        yield from sorted(found.values(), key=_order)

    def _excess(
        self,
        key: str,
        source: Source,
        seen: Mapping[str, Sightings],
        accepted: Mapping[str, Scope | None],
    ) -> Excess | None:
        total = self.total(key)
        finding = total.finding
        # A new tool comes with its extra call, and makes that grave. A guess has its own item.
        if finding.kind in ("new_tool", RESHAPED):
            return None
        grave = self._why_grave(finding)
        sizes = {size: read_size(size) for size in seen if size}
        noise = key in self._noisy if grave else sum(n <= _gravity(finding) for n in self._noise)
        tries: list[tuple[list[str], int]] = []
        if finding.key not in accepted:
            tries.append(([""], noise))
            # Amounts that are often a cent off on both sides must not hide those 100 times off.
            for way, least in sorted(each for each in sizes.values() if each[0] in FACTORS):
                larger = [name for name, (to, size) in sizes.items() if to == way and size >= least]
                tries.append((larger, noise * _SIZE_TESTS))
        elif scope := accepted[finding.key]:
            beyond = [name for name, size in sizes.items() if not scope.has_size(*size)]
            tries.append((beyond, any(seen[name].fewer for name in beyond)))
        for names, chances in tries:
            part = sum((seen[name] for name in names), Sightings())
            if part.above > part.fewer and _is_shown(part, ODDS * chances):
                is_sure = _is_shown(part, _SURE_ODDS * max(chances, 1))
                size = self._counts[source].get(CONVERSATIONS, 0)
                about = [*filter(None, names)], is_sure, grave, key not in self._counted
                return Excess(key, total, source, size, seen[""], part, *about)
        return None

    def _why_grave(self, finding: Finding) -> str:
        tool = finding.tool
        if finding.kind == "blocked":
            return "a shadow was stopped from a side effect"
        is_weighty = is_major(finding) or finding.kind == UNREACHED
        if finding.write and is_weighty and tool in self._critical:
            return "it is on a critical tool"
        is_new = f"new_tool:{tool}" in self.totals and not any(
            counts.get(f"{USED}|{tool}|") for counts in self._counts.values()
        )
        return f"{tool} is a write that only the candidate uses" if finding.write and is_new else ""


def _is_shown(seen: Sightings, odds: float) -> bool:
    return not odds or Below({-1: seen.above, 1: seen.fewer}, 1, 1 / odds, PASS_BETS).shown(0)


def _gravity(finding: Finding) -> int:
    if finding.write and not is_minor(finding):
        return _WRITES
    is_told = finding.check in ("errors", "answers") or finding.kind in ON_STAND_INS
    return _OUTCOME if finding.write or is_told else _PATH


def _order(excess: Excess) -> tuple[int, bool, float, str]:
    finding, part = excess.total.finding, excess.part
    return _gravity(finding), finding.check is None, part.fewer - part.above, finding.key
