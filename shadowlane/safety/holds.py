from collections.abc import Iterator

from shadow_core.replay import Handshake
from shadow_store.status import Pair, State
from shadow_store.uncovered import UncoveredTools
from shadow_store.unlisted import UnlistedEndpoints
from shadow_worker.door import too_old
from shadowlane.config import Store

_MAX_NAMED = 5


async def reasons(store: Store, state: State, pair: Pair) -> list[str]:
    known = {side: each.handshake for side, each in state.agents.items() if each.handshake}
    upgrades = filter(None, (too_old(side, handshake) for side, handshake in known.items()))
    unlisted = await UnlistedEndpoints(store.link).advice(state)
    return [
        *upgrades,
        *unlisted.values(),
        *(await uncovered(store, state)).values(),
        *refusals(state).values(),
    ]


async def uncovered(store: Store, state: State) -> dict[str, str]:
    """By tool, what was found and the fix."""
    handshakes = {side: status.handshake for side, status in state.agents.items()}
    standing = await UncoveredTools(store.link).standing(state)
    return {each.tool: each.advice(handshakes.get(each.side)) for each in standing}


def refusals(state: State) -> dict[str, str]:
    """By side. The control's count too, since a control that fails makes noise of any change."""
    return {
        side: reason
        for side, status in state.agents.items()
        if status.handshake
        for reason in refused_connections(side, status.handshake)
    }


def refused_connections(side: str, handshake: Handshake) -> Iterator[str]:
    if addresses := refused(handshake, "connection"):
        every = handshake.wall.refused if handshake.wall else []
        first = next(each.target for each in every if each.kind == "connection")
        entry = first if first.startswith("/") else f"tcp://{first}"
        yield (
            f"the wall refused the {side} a connection to {addresses}: move it into a declared "
            f"write, or if it is harmless add dryrun.instrument(allow=[{entry!r}]), "
            "and restart the agent"
        )


def refused(handshake: Handshake, kind: str) -> str:
    every = handshake.wall.refused if handshake.wall else []
    targets = [each.target for each in every if each.kind == kind]
    more = f" and {len(targets) - _MAX_NAMED} more" if len(targets) > _MAX_NAMED else ""
    return ", ".join(targets[:_MAX_NAMED]) + more
