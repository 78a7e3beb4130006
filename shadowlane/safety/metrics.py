"""Whether the shadow agents are behind the wall, and what it and the guards have met."""

from shadowlane.config import Store
from shadowlane.hub.families import Families
from shadowlane.safety.holds import uncovered


async def collect(store: Store, out: Families) -> None:
    state = await store.status.read()
    tools = await uncovered(store, state)
    out.gauge("uncovered_tools", "Tools that nothing covers, which stop replays.", len(tools))
    for side, status in state.agents.items():
        if side == "primary" or (agent := status.handshake) is None:
            continue
        is_up, refused = (agent.wall.up, agent.wall.refused) if agent.wall else (False, [])
        out.gauge("wall_up", "Whether a shadow agent is behind the wall.", is_up, side=side)
        for kind in ("connection", "file", "signal"):
            times = sum(each.count for each in refused if each.kind == kind)
            help = "What the wall has refused since the launcher started."
            out.gauge("wall_refusals", help, times, side=side, kind=kind)
        help = "Addresses that it has connected to with a client that no guard understands."
        out.gauge("unguarded_connections", help, len(agent.unguarded), side=side)
