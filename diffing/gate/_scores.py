"""How often each shadow side showed a check in one conversation, and its form in a count's key.

A conversation's score is the number of its requests that show the check for the candidate, less the
number for the control, clipped to between -1 and 1. A key keeps enough to work the score out again
without any set of findings, so that accepting one rescores the past.

Each side of a key is groups joined by `;`. A group is the findings of a request, joined by `,`, and
`^3` after it means three such requests.

- UNLISTED stands for findings that are not named.
- The control's side is ABSENT where no control ran well, or SUSPECT where none did and there is a
  sign that the candidate is not to blame.
- If that holds for only some requests, ABSENT goes before the candidate's groups from those.
"""

import functools
from collections.abc import Iterable, Set
from dataclasses import dataclass, field

ABSENT, SUSPECT, UNLISTED = "!", "?", "*"

Groups = dict[str, float]  # how many requests showed each group


@dataclass(slots=True)
class Showing:
    candidate: Groups = field(default_factory=dict)
    control: Groups = field(default_factory=dict)
    alone: Groups = field(default_factory=dict)  # the candidate's, where no control ran well
    suspect: float = 0.0
    controlled: bool = False  # a control ran well on some request

    def add(self, ours: str, theirs: str, weight: float = 1.0) -> None:
        """One request, by the two sides of its key."""
        if theirs in (ABSENT, SUSPECT):
            self.suspect += weight * (theirs == SUSPECT)
            _add(self.alone, ours, weight)
        else:
            self.controlled = True
            _add(self.candidate, ours, weight)
            _add(self.control, theirs, weight)

    @property
    def findings(self) -> set[str]:
        return {key for side in self._sides for group in side for key in group.split(",")}

    @property
    def _sides(self) -> tuple[Groups, Groups, Groups]:
        return self.candidate, self.control, self.alone

    def unnamed(self, only: str | None = None) -> "Showing":
        """With every group UNLISTED, and with `only`, just the requests that show that finding."""

        def merged(side: Groups) -> Groups:
            times = sum(n for group, n in side.items() if only is None or only in group.split(","))
            return {UNLISTED: times} if times else {}

        candidate, control, alone = map(merged, self._sides)
        return Showing(candidate, control, alone, self.suspect, self.controlled)

    def written(self) -> str:
        """The two sides of a key, with no more in them than any score needs."""
        candidate, control = dict(self.candidate), dict(self.control)
        named = (candidate.keys() | control.keys() | self.alone.keys()) - {UNLISTED}
        for group in candidate.keys() & control.keys():
            if group != UNLISTED or not named:  # two unlisted groups may hold different findings
                common = max(0.0, min(candidate[group], control[group]) - 1)
                candidate[group] -= common
                control[group] -= common
        # Scores are clipped to 1, so a count need not exceed the other side's total plus one.
        most_ours = sum(control.values()) + self.suspect + 1
        most_theirs = sum(candidate.values()) + sum(self.alone.values()) + 1
        ours = _written(candidate, most_ours)
        ours += _written(self.alone, most_ours, ABSENT if self.controlled else "")
        theirs = _written(control, most_theirs)
        theirs += _written({SUSPECT: self.suspect} if self.suspect else {}, most_theirs)
        if self.controlled and not control and theirs:
            theirs.insert(0, "")  # marks that a control ran, though it showed nothing
        return f"{';'.join(ours)}|{';'.join(theirs) or ('' if self.controlled else ABSENT)}"


def _add(side: Groups, group: str, times: float) -> None:
    if group:
        side[group] = side.get(group, 0.0) + times


def _written(side: Groups, most: float, mark: str = "") -> list[str]:
    rounded = {group: round(min(times, most), 3) for group, times in sorted(side.items())}
    return [f"{mark}{group}{'' if n == 1 else f'^{n:g}'}" for group, n in rounded.items()]


@functools.lru_cache(maxsize=8192)
def read_showing(ours: str, theirs: str) -> Showing:
    """The result is shared, and must not be changed."""
    showing = Showing(controlled=not theirs.startswith((ABSENT, SUSPECT)))
    for group, times in _groups(ours):
        paired = showing.controlled and not group.startswith(ABSENT)
        _add(showing.candidate if paired else showing.alone, group.removeprefix(ABSENT), times)
    for group, times in _groups(theirs):
        if group == SUSPECT:
            showing.suspect = times
        elif group != ABSENT:
            _add(showing.control, group, times)
    return showing


def _groups(side: str) -> Iterable[tuple[str, float]]:
    parts = (each.partition("^") for each in side.split(";"))
    return [(group, float(times or 1)) for group, _, times in parts]


def requests_in(side: Groups, left_out: Set[str]) -> float:
    """How many requests show a finding other than those left out."""
    if not left_out:
        return sum(side.values())
    return sum(times for group, times in side.items() if not left_out >= set(group.split(",")))


def clipped(difference: float) -> float:
    return round(max(-1.0, min(1.0, difference)), 3)
