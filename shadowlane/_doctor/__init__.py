"""`shadowlane doctor`: tries every connection, and names the fix for each problem."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from shadow_worker.agent_target import client_session
from shadowlane._doctor._agents import check_agents
from shadowlane._doctor._conversations import check_conversations
from shadowlane._doctor._data_dir import check_data_dir
from shadowlane._doctor._results import Results
from shadowlane._doctor._safety import check_safety
from shadowlane._doctor._service import check_service
from shadowlane._doctor._tools import check_tools
from shadowlane.config import Config
from shadowlane.features import parts
from shadowlane.verdict.reports.content import printable

__all__ = ["examine", "show"]

_STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}


async def examine(config: Config) -> Results:
    examination = Results()
    async with client_session() as session:
        await check_service(config, session, examination)
        handshakes = await check_agents(config, session, examination)
    await check_safety(config, handshakes, examination)
    check_data_dir(config, examination)
    check_tools(config, handshakes, examination)
    await check_conversations(config, examination)
    for part in parts(lambda feature: feature.doctor()):
        if part.lines:
            examination.lines += [line async for line in part.lines(config)]
    return examination


def show(examination: Results) -> None:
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
