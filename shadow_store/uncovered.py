"""Tools that a run has shown to be uncovered. While one stands, nothing passes."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from shadow_core.asks import open_asks
from shadow_core.config.policy import Policy
from shadow_core.record import Record
from shadow_core.replay import Handshake, KnownTools, ToolPolicy
from shadow_core.run import Run
from shadow_store.link import Link
from shadow_store.status import State

_MAX_STORED = 200
_MAX_NAME = 200

How = Literal[
    "ran",  # the model got a result with no call behind it
    "offered",  # a replay was stopped at the model request that offers it
    "asked",  # a replay was stopped at the response that asks for it
]


@dataclass(slots=True)
class UncoveredTool(Record):
    tool: str
    side: str
    version: str
    build: str
    aliases: list[str]  # that the config gave it then, and which did not explain it
    epoch: int = 0
    how: How = "ran"
    namesake: str | None = None  # a call that no ask explains, which may be its function

    @property
    def stops_replays(self) -> bool:
        """Replays in which the model does not ask for it are still safe, and still evidence."""
        return self.how != "asked"

    def stands(self, agent: Handshake | Run | None, tools: Mapping[str, ToolPolicy]) -> bool:
        """Until its side runs other code, or the config has something new to say about it."""
        policy = tools.get(self.tool, ToolPolicy())
        if policy.kind == "read" or policy.proposal or policy.aliases != self.aliases:
            return False
        return agent is None or (agent.version, agent.build) == (self.version, self.build)

    def is_explained_by(self, known: KnownTools) -> bool:
        """Whether the primary has since shown what would have let the replay go on."""
        offers = (known.may_offer or []) if self.how == "offered" else []
        return self.how != "ran" and self.tool in (*offers, *known.may_ask)

    def advice(self, agent: Handshake | None = None) -> str:
        name = self.tool
        found = _FOUND[self.how].format(side=self.side, name=name)
        proposal = f"`{name}: {{proposal: true}}`"
        if agent and name in agent.tools and agent.tools[name].kind != "read":
            return (
                f"{found}: it is declared, but the model got a result with no call of it. If the "
                "agent calls the function from before it was wrapped, put the wrapped one in its "
                f"table of tools. If it turned the call down, add {proposal} under `tools` in the "
                "config"
            )
        renamed = f"; `{name}: {{aliases: [{self.namesake}]}}` if that is its function"
        return (
            f"{found}: put @dryrun.write or @dryrun.read on its function, or add a line under "
            f"`tools` in the config: `{name}: {{kind: read}}` if it changes nothing itself, as an "
            f"output tool or a handoff; {proposal} if the client runs it"
            f"{renamed if self.namesake else ''}"
        )


_FOUND = {
    "ran": "the {side} runs the tool `{name}` uncovered, so nothing is replayed",
    "offered": "the {side} offers the model the tool `{name}` uncovered, so nothing is replayed",
    "asked": "the {side}'s model asks for the tool `{name}` uncovered, so those replays stop",
}


def uncovered_in(run: Run, side: str, tools: Mapping[str, ToolPolicy]) -> list[UncoveredTool]:
    """Those that ran unseen, or that the run was stopped for."""
    asked = {each.tool for turn in run.turns for each in turn.asked}
    found: dict[str, tuple[How, str | None]] = {
        name: ("asked" if name in asked else "offered", None) for name in run.stopped_for
    }
    for ask, turn, fate in open_asks(run, tools):
        if fate == "unseen":
            found.setdefault(ask.tool, ("ran", _namesake(run, turn)))
    for name in run.uncovered:
        policy = tools.get(name, ToolPolicy())
        is_renamed = any(call.tool in policy.aliases for call in run.calls)
        if not (policy.kind == "read" or policy.proposal or is_renamed):
            found[name] = "ran", None
    return [
        UncoveredTool(
            name[:_MAX_NAME],
            *(side, run.version, run.build, tools.get(name, ToolPolicy()).aliases),
            how=how,
            namesake=namesake,
        )
        for name, (how, namesake) in found.items()
    ]


def _namesake(run: Run, turn: int) -> str | None:
    made = (call for call in run.calls if call.turn == turn and call.parent is None)
    names = (call.tool for call in made if call.kind != "state" and not call.handoff)
    return next((name for name in names if name not in run.offered), None)


class UncoveredTools:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._key = link.key("uncovered")

    async def add(self, found: Sequence[UncoveredTool]) -> None:
        pipeline = self._link.redis.pipeline(transaction=False)
        pipeline.zadd(self._key, {each.to_json(): time.time() for each in found})
        await self._link.call(pipeline.zremrangebyrank(self._key, 0, -_MAX_STORED - 1).execute())

    async def remove(self, tools: Sequence[UncoveredTool]) -> None:
        await self._link.call(self._link.redis.zrem(self._key, *(t.to_json() for t in tools)))

    async def standing(self, state: State) -> list[UncoveredTool]:
        """Each tool once, the primary's first. `shadowlane reset` forgets them all."""
        config = self._link.config
        stored = await self._link.call(self._link.redis.zrange(self._key, 0, -1))
        tools = policies_of(config, state.handshakes) if stored else {}
        standing: dict[str, UncoveredTool] = {}
        every = map(UncoveredTool.from_json, stored)
        for each in sorted(every, key=lambda u: (not u.stops_replays, u.side != "primary")):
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
