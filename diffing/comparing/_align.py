"""Which call of one run answers to which of the other.

Pairing ignores order, so that a reordering never looks like a changed argument. Order is judged
afterwards, as the fewest pairs that must move.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from diffing.comparing._calls import DiffedCall
from diffing.comparing._pairing import Pair, cheapest_pairing, common_subsequence, longest_ascent
from shadow_core.arguments import Difference, Near, Path, Unordered, differences

_MAX_TOLERANT_PAIRS = 2500  # past this, near numbers are paired by sorting, not by trying all
_MAX_INDEXED_CALLS = 16  # a value that more calls hold is counted in a bit mask, not an index


@dataclass(slots=True)
class Aligned:
    """One row of a side-by-side view. At least one side is there."""

    primary: DiffedCall | None
    shadow: DiffedCall | None
    changes: list[Difference]
    moved: bool = False

    @property
    def same(self) -> bool:
        return bool(self.primary and self.shadow and not self.changes and not self.moved)

    @property
    def cost(self) -> float:
        """From 0 to 1. A call with nothing but its tool in common is nearer than no call."""
        if self.primary is None or self.shadow is None:
            return 1.0
        share = 0.0
        if self.changes:
            ours, theirs = leaves(self.primary.arguments), leaves(self.shadow.arguments)
            share = max(1, len(ours ^ theirs)) / (len(ours) + len(theirs))
        return 0.75 * share + 0.25 * self.moved


def align(primary: list[DiffedCall], shadow: list[DiffedCall]) -> list[Aligned]:
    pairs = _identical(primary, shadow) + _near_in_bulk(primary, shadow)
    # An effect pairs with an effect if it can, and only then with a failed attempt.
    for group_of in (_tool_and_effect, _tool):
        ours = _grouped(primary, group_of, taken={i for i, _ in pairs})
        theirs = _grouped(shadow, group_of, taken={j for _, j in pairs})
        for group, rows in ours.items():
            if columns := theirs.get(group):
                nearest = _nearest([primary[i] for i in rows], [shadow[j] for j in columns])
                pairs += [(rows[i], columns[j]) for i, j in nearest]
    return _rows(primary, shadow, pairs)


def _tool(call: DiffedCall) -> Hashable:
    return call.tool.name, call.call.handoff, call.write


def _tool_and_effect(call: DiffedCall) -> Hashable:
    return _tool(call), call.effect


def _grouped(
    calls: list[DiffedCall], group_of: Callable[[DiffedCall], Hashable], taken: set[int]
) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for position, call in enumerate(calls):
        if position not in taken:
            groups[group_of(call)].append(position)
    return groups


def _identical(primary: list[DiffedCall], shadow: list[DiffedCall]) -> list[Pair]:
    """As many pairs of equal calls as there are; among repeats, those that best keep the order."""
    numbers: dict[Hashable, int] = {}

    def number(call: DiffedCall) -> int:
        # Under a tolerance, an equal partner may be the only near one of another call.
        identity = id(call) if call.tool.tolerant else (_tool_and_effect(call), call.arguments)
        return numbers.setdefault(identity, len(numbers))

    ours, theirs = [number(call) for call in primary], [number(call) for call in shadow]
    in_turn = _with_equal_leftovers([], ours, theirs)
    repeats = len(set(ours)) < len(ours) or len(set(theirs)) < len(theirs)
    if not repeats or not (moved := _moved(primary, shadow, in_turn)):
        return in_turn
    rows = sorted(range(len(ours)), key=lambda i: (primary[i].turn, ours[i]))
    columns = sorted(range(len(theirs)), key=lambda j: (shadow[j].turn, theirs[j]))
    common = common_subsequence([ours[i] for i in rows], [theirs[j] for j in columns])
    in_order = _with_equal_leftovers([(rows[i], columns[j]) for i, j in common], ours, theirs)
    return in_order if len(_moved(primary, shadow, in_order)) < len(moved) else in_turn


def _with_equal_leftovers(pairs: list[Pair], ours: list[int], theirs: list[int]) -> list[Pair]:
    """`pairs`, and then each unpaired call with the first free one that equals it."""
    paired, taken = {i for i, _ in pairs}, {j for _, j in pairs}
    free = defaultdict(list)
    for j in reversed(range(len(theirs))):
        if j not in taken:
            free[theirs[j]].append(j)
    return pairs + [
        (i, free[number].pop())
        for i, number in enumerate(ours)
        if i not in paired and free.get(number)
    ]


def _near_in_bulk(primary: list[DiffedCall], shadow: list[DiffedCall]) -> list[Pair]:
    """Pairs that are equal within a tolerance, where there are too many calls to try all."""
    sizes = [
        Counter(_tool_and_effect(c) for c in side if c.tool.tolerant) for side in (primary, shadow)
    ]
    bulk = {
        group for group, size in sizes[0].items() if size * sizes[1][group] > _MAX_TOLERANT_PAIRS
    }
    if not bulk:
        return []
    ours, theirs = _by_exact_part(primary, bulk), _by_exact_part(shadow, bulk)
    pairs = []
    for exact, rows in ours.items():
        columns = theirs.get(exact, [])
        while rows and columns:
            i, j = rows[-1][1], columns[-1][1]
            if differences(primary[i].arguments, shadow[j].arguments):
                (rows if rows[-1] > columns[-1] else columns).pop()
            else:
                pairs.append((rows.pop()[1], columns.pop()[1]))
    return pairs


def _by_exact_part(
    calls: list[DiffedCall], groups: set[Hashable]
) -> dict[Hashable, list[tuple[list[float], int]]]:
    """Positions, sorted by the numbers that have a tolerance, among calls otherwise equal."""
    found = defaultdict(list)
    for position, call in enumerate(calls):
        if (group := _tool_and_effect(call)) in groups:
            values = list(leaves_by_path(call.arguments, ()))
            exact = frozenset(leaf for leaf in values if not isinstance(leaf[1], Near))
            near = sorted((str(path), v.number) for path, v in values if isinstance(v, Near))
            found[group, exact].append(([number for _, number in near], position))
    return {key: sorted(entries) for key, entries in found.items()}


def _moved(primary: list[DiffedCall], shadow: list[DiffedCall], pairs: list[Pair]) -> set[int]:
    """The fewest primary calls without which no two pairs are in opposite orders of turns."""
    ordered = sorted((primary[i].turn, shadow[j].turn, i) for i, j in pairs)
    kept = longest_ascent([turn for _, turn, _ in ordered])
    return {i for position, (_, _, i) in enumerate(ordered) if position not in kept}


def _nearest(ours: list[DiffedCall], theirs: list[DiffedCall]) -> list[Pair]:
    if len(ours) > len(theirs):
        return [(i, j) for j, i in _nearest(theirs, ours)]
    if len(theirs) == 1:
        return [(0, 0)]
    costs = _unshared_leaves(
        [leaves(call.arguments) for call in ours], [leaves(call.arguments) for call in theirs]
    )
    if ours[0].tool.tolerant and len(ours) * len(theirs) <= _MAX_TOLERANT_PAIRS:
        # Outweighs all else, so that as many pairs as possible come out equal.
        unequal = 1 + 2 * sum(max(map(abs, row)) for row in costs)
        costs = [
            [
                unequal + cost if differences(a.arguments, b.arguments) else 0
                for b, cost in zip(theirs, row, strict=True)
            ]
            for a, row in zip(ours, costs, strict=True)
        ]
    return cheapest_pairing(costs)


def _unshared_leaves(ours: list[set[Hashable]], theirs: list[set[Hashable]]) -> list[list[int]]:
    """`len(a ^ b)` for every pair, less a constant per row, without a set operation for each."""
    holders = defaultdict(list)
    for j, held in enumerate(theirs):
        for leaf in held:
            holders[leaf].append(j)
    common = [
        leaf for leaf, calls in holders.items() if _MAX_INDEXED_CALLS < len(calls) < len(theirs)
    ]
    bits = {leaf: 1 << bit for bit, leaf in enumerate(common)}

    def mask(held: Iterable[Hashable]) -> int:
        return sum(bits.get(leaf, 0) for leaf in held)

    columns = [(len(held), mask(held)) for held in theirs]
    by_mask: dict[int, list[int]] = {}
    costs = []
    for held in ours:
        if (own := mask(held)) not in by_mask:
            by_mask[own] = [size - 2 * (own & other).bit_count() for size, other in columns]
        row = by_mask[own].copy()
        for leaf in held:
            if len(calls := holders.get(leaf, [])) <= _MAX_INDEXED_CALLS:
                for j in calls:
                    row[j] -= 2
        costs.append(row)
    return costs


def leaves(arguments: Hashable) -> set[Hashable]:
    return {(path, _rounded(value)) for path, value in leaves_by_path(arguments, ())}


def _rounded(value: Hashable) -> Hashable:
    return (
        value.number // (2 * value.tolerance)
        if isinstance(value, Near) and value.tolerance
        else value
    )


def leaves_by_path(value: Hashable, path: Path) -> Iterator[tuple[Path, Hashable]]:
    if isinstance(value, frozenset | tuple) and value:
        for step, item in value if isinstance(value, frozenset) else enumerate(value):
            yield from leaves_by_path(item, (*path, step))
    elif isinstance(value, Unordered) and value.counts:
        for item, _ in value.counts:
            yield from leaves_by_path(item, path)
    else:
        yield path, value


def _gave_same_rows(ours: DiffedCall, theirs: DiffedCall) -> bool:
    """A query has many wordings, so what counts is what it really returned."""
    calls = ours.call, theirs.call
    ran = all(c.only_reads and c.outcome == "ok" and c.source in ("live", "tape") for c in calls)
    known = not any(call.omitted or call.result is None for call in calls)
    return ran and known and ours.call.result == theirs.call.result


def _rows(primary: list[DiffedCall], shadow: list[DiffedCall], pairs: list[Pair]) -> list[Aligned]:
    """In the primary's order, with each extra call after the last pair that came before it."""
    partner, moved = dict(pairs), _moved(primary, shadow, pairs)
    owner = {j: i for i, j in pairs}
    extras = defaultdict(list)
    anchor = -1
    for j, call in enumerate(shadow):
        if j not in owner:
            extras[anchor].append(Aligned(None, call, []))
        elif owner[j] not in moved:
            anchor = max(anchor, owner[j])
    rows = extras[-1]
    for i, call in enumerate(primary):
        other = shadow[partner[i]] if i in partner else None
        changes = differences(call.arguments, other.arguments) if other else []
        if other and changes and _gave_same_rows(call, other):
            changes = []
        rows.append(Aligned(call, other, changes, i in moved))
        rows += extras.get(i, ())
    return rows
