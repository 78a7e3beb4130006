"""Tools that a run has shown to be uncovered. While one stands, nothing is replayed."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shadow_core.config.policy import Policy
from shadow_core.record import Record
from shadow_core.replay import Handshake, ToolPolicy
from shadow_core.run import Run
from shadow_store.link import Link
from shadow_store.status import State

_MAX_STORED = 200


@dataclass(slots=True)
class UncoveredTool(Record):
    tool: str
    side: str
    version: str
    build: str
    aliases: list[str]  # that the config gave it then, and which did not explain it
    epoch: int = 0

    def stands(self, agent: Handshake | Run | None, tools: Mapping[str, ToolPolicy]) -> bool:
        """Until its side runs other code, or the config has something new to say about it."""
        policy = tools.get(self.tool, ToolPolicy())
        if policy.kind == "read" or policy.aliases != self.aliases:
            return False
        return agent is None or (agent.version, agent.build) == (self.version, self.build)

    def advice(self, agent: Handshake | None = None) -> str:
        name = self.tool
        found = f"the {self.side} runs the tool `{name}` uncovered, so nothing is replayed"
        if agent and name in agent.tools and agent.tools[name].kind == "write":
            return (
                f"{found}: it is declared, but the agent calls the function from before "
                "dryrun.write wrapped it, or answers for it without calling it. Put the wrapped "
                "one in its table of tools, and any check that may skip it inside it"
            )
        return (
            f"{found}: put @dryrun.write or @dryrun.read on its function, or if it changes "
            f"nothing, add `{name}: {{kind: read}}` under `tools` in the config"
        )


def uncovered_in(run: Run, side: str, tools: Mapping[str, ToolPolicy]) -> list[UncoveredTool]:
    """Those that the config does not explain, as a read or as another name of a covered call."""
    found = []
    for name in run.uncovered:
        policy = tools.get(name, ToolPolicy())
        if policy.kind != "read" and not any(call.tool in policy.aliases for call in run.calls):
            found.append(UncoveredTool(name, side, run.version, run.build, policy.aliases))
    return found


class UncoveredTools:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._key = link.key("uncovered")

    async def add(self, found: Sequence[UncoveredTool]) -> None:
        pipeline = self._link.redis.pipeline(transaction=False)
        pipeline.zadd(self._key, {each.to_json(): time.time() for each in found})
        await self._link.call(pipeline.zremrangebyrank(self._key, 0, -_MAX_STORED - 1).execute())

    async def standing(self, state: State) -> list[UncoveredTool]:
        """Each tool once, the primary's first. `shadowlane reset` forgets them all."""
        config = self._link.config
        stored = await self._link.call(self._link.redis.zrange(self._key, 0, -1))
        tools = policies_of(config, state.handshakes) if stored else {}
        standing: dict[str, UncoveredTool] = {}
        for each in sorted(map(UncoveredTool.from_json, stored), key=lambda u: u.side != "primary"):
            status = state.agents.get(each.side)
            agent = status.handshake if status and not status.problem else None
            # Workers may have no route to the primary, whose runs then tell its version.
            is_gone = each.side == "primary" and state.primary_version not in (None, each.version)
            is_current = each.epoch == state.epoch and each.side in config.sides
            if is_current and (agent or not is_gone) and each.stands(agent, tools):
                standing.setdefault(each.tool, each)
        return list(standing.values())


def policies_of(config: Policy, handshakes: Sequence[Handshake]) -> dict[str, ToolPolicy]:
    """The config cannot call a tool harmless that any version's code declares as a write."""
    policies = config.tool_policies()
    for handshake in handshakes:
        for name in policies.keys() & handshake.tools.keys():
            if handshake.tools[name].kind == "write":
                policies[name].kind = "write"
    return policies
