"""Stops replays once a run has shown a tool that a shadow process would run for real."""

from collections.abc import Mapping

from shadow_core.replay import ToolPolicy
from shadow_core.run import Run
from shadow_store.uncovered import UncoveredTool, uncovered_in
from shadow_worker.targets import Skip


class UncoveredWatch:
    """A backtest has only this. Workers also tell each other, through the store."""

    def __init__(self) -> None:
        self.unreported: list[UncoveredTool] = []  # found here, and not yet in the store
        self.reported: list[UncoveredTool] = []

    def note(self, side: str, run: Run, tools: Mapping[str, ToolPolicy]) -> None:
        for found in uncovered_in(run, side, tools):
            if found not in self.unreported:
                self.unreported.append(found)

    def stopping(self, candidate: str) -> list[UncoveredTool]:
        """Another candidate's tools do not stop this one."""
        sides = (candidate, "primary", "control")
        return [each for each in (*self.reported, *self.unreported) if each.side in sides]

    def check(self, candidate: str) -> None:
        if self.stopping(candidate):
            raise Skip("uncovered_tool")
