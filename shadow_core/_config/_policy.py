from pydantic import Field

from shadow_core._config._base import Duration, Section
from shadow_core._replay import ToolPolicy
from shadow_core._run import ToolKind


class ToolConfig(Section):
    kind: ToolKind | None = None
    critical: bool = False
    tape: bool = True
    ignore: list[str] = Field(default_factory=list)


class GateConfig(Section):
    min_compared: int = 200
    min_duration: Duration = 0


class Policy(Section):
    """All that the diff and the gate need from the config."""

    tools: dict[str, ToolConfig] = Field(default_factory=dict)
    gate: GateConfig = GateConfig()

    def tool_policies(self) -> dict[str, ToolPolicy]:
        return {name: ToolPolicy(tool.kind, tool.tape) for name, tool in self.tools.items()}
