"""`shadowlane doctor`: tries every connection, and names the fix for each problem."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from shadow_core._config._root import Config
from shadow_worker._agent_target import client_session
from shadowlane._doctor._agents import examine_agents
from shadowlane._doctor._examination import Examination
from shadowlane._doctor._service import examine_service
from shadowlane._doctor._tools import examine_tools
from shadowlane._reports._content import printable

__all__ = ["examine", "show"]

_STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}


async def examine(config: Config) -> Examination:
    examination = Examination()
    async with client_session() as session:
        await examine_service(config, session, examination)
        handshakes = await examine_agents(config, session, examination)
    examine_tools(config, handshakes, examination)
    return examination


def show(examination: Examination) -> None:
    console = Console(highlight=False)
    lines = Table(box=None, show_header=False, pad_edge=False)
    for _ in range(3):
        lines.add_column(overflow="fold")
    for level, subject, text in examination.lines:
        lines.add_row(Text(level, _STYLES[level]), _text(subject), _text(text))
    console.print(lines)
    if examination.tools:
        tools = Table(box=None, pad_edge=False)
        for heading in ("tool", "kind", "from"):
            tools.add_column(heading, overflow="fold")
        for row in examination.tools:
            tools.add_row(*map(_text, row))
        console.print("", tools)
    count = examination.problems
    console.print(f"\n{count or 'No'} problem{'' if count == 1 else 's'}.")


def _text(text: str) -> Text:
    return Text(printable(text))
