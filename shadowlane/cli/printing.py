"""Lines and tables for a terminal, in which users' text stays text."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from shadowlane.verdict.reports.content import printable
from shadowlane.verdict.reports.terminal import encodable, plain_table


def say(line: str = "", style: str = "") -> None:
    Console().print(Text(encodable(printable(line)), style), soft_wrap=True)


def show_table(first: str, numbers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = plain_table((first, *numbers), tuple(numbers))
    for row in rows:
        table.add_row(*(Text(encodable(printable(str(cell)))) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)


def show_fault_findings(numbers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        show_table("under a fault", numbers, rows)
    else:
        say("No run looped, repeated a write or wrote after a failed step.")
