"""Finds the stored functions and procedures that a statement may run, from the server's catalogue.

They are matched by name alone, so every overload and every schema's routine of that name counts.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from dryrun.safety.guards._rules import Steps
from dryrun.safety.guards._sql import Statement

_CALLED = re.compile(r"(?<![\w$])(?:call (?:[\w$]+ \. )?([\w$]+) |([\w$]+) \()")
_KEYWORDS = frozenset(
    """
    all and any array as by cast coalesce else exists filter from in join lateral not on or over
    select then union using values when where
    """.split()  # noqa: SIM905
)


class Routine(NamedTuple):
    name: str
    body: tuple[Statement, ...] | None  # None if nothing shows what it does


def names_called(statements: Iterable[Statement]) -> set[str]:
    found = (match for each in statements for match in _CALLED.finditer(each.outline))
    return {match[1] or match[2] for match in found} - _KEYWORDS


class Routines:
    """One connection's. `look_up` is asked once for each name."""

    def __init__(self, look_up: Callable[[set[str]], Steps[list[Routine]]]) -> None:
        self._look_up = look_up
        self._known: dict[str, list[Routine]] = {}

    def reached_from(self, names: set[str]) -> Steps[list[Routine]]:
        """The routines of these names, and all that those call in turn."""
        reached: list[Routine] = []
        seen: set[str] = set()
        while names := names - seen:
            seen |= names
            if new := names - self._known.keys():
                found = yield from self._look_up(new)
                self._known |= {name: [r for r in found if r.name == name] for name in new}
            called = [routine for name in sorted(names) for routine in self._known[name]]
            reached += called
            names = names_called(each for routine in called for each in routine.body or ())
        return reached
