"""The three classic problems behind an alignment, on plain integers."""

import math
from bisect import bisect_right
from collections.abc import Sequence

Pair = tuple[int, int]

# Cells that the search for the cheapest pairing may visit. 130 by 130 can never need more.
_SEARCH_BUDGET = 1_200_000


def cheapest_pairing(costs: Sequence[Sequence[int]]) -> list[Pair]:
    """A column for every row, at the least total cost. There are at least as many columns.

    This is the Hungarian method by shortest augmenting paths. Once the budget is spent, each
    remaining row takes its cheapest free column.
    """
    width = len(costs[0])
    owner: list[int | None] = [None] * width
    free = dict.fromkeys(range(width))
    row_price = [min(row) for row in costs]
    waiting = []
    for i, row in enumerate(costs):
        column = min(free, key=row.__getitem__)
        if row[column] == row_price[i]:
            owner[column] = i
            del free[column]
        else:
            waiting.append(i)
    column_price = [0] * width
    budget = _SEARCH_BUDGET
    for i in waiting:
        if budget > 0:
            column, visited = _augment(costs, i, owner, row_price, column_price)
            budget -= visited
        else:
            column = min(free, key=costs[i].__getitem__)
            owner[column] = i
        del free[column]
    return [(i, column) for column, i in enumerate(owner) if i is not None]


def _augment(
    costs: Sequence[Sequence[int]],
    start: int,
    owner: list[int | None],
    row_price: list[int],
    column_price: list[int],
) -> tuple[int, int]:
    """Give row `start` a column, moving others. Returns the newly taken column and the work."""
    distance = [math.inf] * len(owner)
    before: list[int | None] = [None] * len(owner)
    # Free columns come first, so that a tie ends the search.
    unreached = sorted(range(len(owner)), key=lambda column: owner[column] is not None)
    reached: list[int] = []
    row, last, so_far, visited = start, None, 0, 0
    while True:
        offset, cost = so_far - row_price[row], costs[row]
        for j in unreached:
            if (through := offset + cost[j] - column_price[j]) < distance[j]:
                distance[j], before[j] = through, last
        visited += len(unreached)
        last = min(unreached, key=distance.__getitem__)
        unreached.remove(last)
        so_far = int(distance[last])
        if (next_row := owner[last]) is None:
            break
        reached.append(last)
        row = next_row
    row_price[start] += so_far
    for j in reached:
        slack = so_far - int(distance[j])
        column_price[j] -= slack
        row_price[owner[j] or 0] += slack
    column = last
    while (previous := before[column]) is not None:
        owner[column], column = owner[previous], previous
    owner[column] = start
    return last, visited


def common_subsequence(ours: Sequence[int], theirs: Sequence[int]) -> list[Pair]:
    """The positions of a longest one, computed a row at a time in the bits of an integer."""
    places: dict[int, int] = {}
    # Both are read backwards, so that the walk below runs forwards and prefers early pairs.
    for bit, item in enumerate(reversed(theirs)):
        places[item] = places.get(item, 0) | 1 << bit
    everything = (1 << len(theirs)) - 1
    rows = [everything]
    for item in reversed(ours):
        matched = rows[-1] & places.get(item, 0)
        rows.append(((rows[-1] + matched) | (rows[-1] - matched)) & everything)
    pairs = []
    i = j = 0
    while i < len(ours) and j < len(theirs):
        if ours[i] == theirs[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif rows[len(ours) - i] >> (len(theirs) - 1 - j) & 1:
            j += 1
        else:
            i += 1
    return pairs


def longest_ascent(values: Sequence[int]) -> set[int]:
    """The positions of a longest subsequence that never descends."""
    tails: list[int] = []
    ends: list[int] = []
    before: list[int | None] = []
    for position, value in enumerate(values):
        length = bisect_right(tails, value)
        before.append(ends[length - 1] if length else None)
        tails[length : length + 1] = [value]
        ends[length : length + 1] = [position]
    kept = set()
    at = ends[-1] if ends else None
    while at is not None:
        kept.add(at)
        at = before[at]
    return kept
