"""Uncovered tools, and connections that the wall has refused."""

from shadowlane.alerts.records import Alert
from shadowlane.config import Store
from shadowlane.safety.holds import refusals, uncovered

NAME = "safety"


async def firing(store: Store) -> list[Alert]:
    state = await store.status.read()
    alerts = [
        Alert(
            "uncovered_tool",
            tool,
            f"The tool {tool} is uncovered, so replays have stopped",
            "critical",
            _sentence(advice),
            facts={"tool": tool},
        )
        for tool, advice in (await uncovered(store, state)).items()
    ]
    for side, reason in refusals(state).items():
        title = f"The wall refused the {side} a connection"
        alerts.append(Alert("blocked_side_effect", f"wall:{side}", title, detail=_sentence(reason)))
    return alerts


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
