"""Blind review in a terminal, one key for each pair."""

import sys
from typing import Protocol

import typer
from rich.console import Console, Group
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from shadowlane.review.labels.continuations import Continuation
from shadowlane.review.labels.records import Choice
from shadowlane.review.labels.showing import BlindPair
from shadowlane.verdict.reports.content import printable
from shadowlane.verdict.reports.terminal import encodable

_CHOICES: dict[str, Choice] = {"a": "a", "b": "b", "s": "same", "k": "skip"}
_WORDS = {"same": "s", "skip": "k", "note": "n", "undo": "u", "quit": "q"}
_PROMPT = "Better: [a], [b] or the [s]ame?  s[k]ip  [n]ote  [u]ndo  [q]uit "
_SIDE_BY_SIDE = 110  # columns
_MOST_OF_A_CALL = 600  # characters of a read


class Source(Protocol):
    def next(self) -> tuple[BlindPair, int | None] | None:
        """A pair, and how many more labels are needed."""

    def choose(self, id: str, choice: Choice, note: str) -> None: ...

    def undo(self, id: str) -> None: ...


def ask_for_labels(source: Source) -> None:
    """Until none is needed, or the person quits. All goes to stderr, since a report may follow."""
    console = Console(stderr=True)
    done: list[tuple[BlindPair, int | None]] = []
    undone: list[tuple[BlindPair, int | None]] = []
    while current := undone.pop() if undone else source.next():
        pair, needed = current
        console.rule(f"Pair {len(done) + 1}" + (f", about {needed} to go" if needed else ""))
        _show(console, pair)
        key, note = _read_choice(console, can_undo=bool(done))
        if key == "q":
            return
        if key == "u":
            undone += [current, done.pop()]
            source.undo(undone[-1][0].id)
        else:
            source.choose(pair.id, _CHOICES[key], note)
            done.append(current)


def _read_choice(console: Console, can_undo: bool) -> tuple[str, str]:
    note = ""
    while True:
        console.print(Text(_PROMPT, "bold"), end="")
        try:
            typed = typer.getchar() if sys.stdin.isatty() else input()
            key = _WORDS.get(typed := typed.strip().lower(), typed)
            console.print(_text(key))
            if key == "n":
                note = console.input("Note: ")[:2000]
        except (EOFError, KeyboardInterrupt):
            console.print()
            return "q", ""
        if key in (*_CHOICES, "q") or (key == "u" and can_undo):
            return key, note


def _show(console: Console, pair: BlindPair) -> None:
    for message in pair.history:
        console.print(_text(f"{message.role}: {message.text}", "dim"))
    console.print(_text(f"user: {pair.request}", "bold"))
    sides = _side("A", pair.a), _side("B", pair.b)
    if console.width < _SIDE_BY_SIDE:
        console.print(*sides)
        return
    table = Table.grid(expand=True)
    table.add_column(ratio=1)
    table.add_column(ratio=1)
    table.add_row(*sides)
    console.print(table)


def _side(name: str, side: Continuation) -> Panel:
    calls = [
        _text(f"write: {call}", "magenta")
        if call.kind in ("write", "proposal")
        else _text(str(call)[:_MOST_OF_A_CALL], "dim")
        for call in side.calls
    ]
    return Panel(Group(*calls, _text(side.answer or "(no answer)")), title=name)


def _text(text: str, style: str = "") -> Text:
    return Text("\n".join(encodable(printable(line)) for line in text.splitlines()), style)
