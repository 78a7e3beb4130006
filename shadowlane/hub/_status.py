"""The state of the pipeline, and its switches."""

from dataclasses import asdict

from fastapi import APIRouter

from shadow_core.record import Json
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import Signed
from shadowlane.verdict.live import current_pair

router = APIRouter(prefix="/v1")


@router.get("/status")
async def status(store: HubStore) -> dict[str, Json]:
    """Where every request went, and what the workers know of each agent."""
    state = await store.status.read()
    pair = current_pair(store.config, state)
    return {
        "name": store.config.name,
        "pair": pair and pair.id,
        "paused": state.paused,
        "workers": state.workers,
        "tokens_today": state.tokens_today,
        "requests": asdict(await store.backlog.ledger()),
        "open_conversations": await store.evidence.open_conversations(),
        "agents": {side: agent.to_dict() for side, agent in state.agents.items()},
        "set_aside": await store.backlog.set_aside(),
    }


@router.get("/pairs")
async def pairs(store: HubStore) -> dict[str, Json]:
    """Every pair of versions that is kept, the latest first."""
    return {
        "pairs": [
            {"id": each.pair.id, **each.pair.to_dict(), "compared": each.compared}
            | {"first_at": each.first_at, "last_at": each.last_at}
            for each in await store.evidence.pairs()
        ]
    }


@router.get("/actions")
async def actions(store: HubStore) -> dict[str, Json]:
    """Who accepted, reset or paused what, the latest first."""
    return {"actions": [action.to_dict() for action in await store.status.actions(1000)]}


@router.post("/pause")
async def pause(store: HubStore, signed: Signed | None = None) -> dict[str, bool]:
    """Skip requests in place of replaying them."""
    await store.status.set_paused(True, **dict(signed or Signed()))
    return {"paused": True}


@router.post("/resume")
async def resume(store: HubStore, signed: Signed | None = None) -> dict[str, bool]:
    await store.status.set_paused(False, **dict(signed or Signed()))
    return {"paused": False}


@router.post("/reset")
async def reset(store: HubStore, signed: Signed | None = None) -> dict[str, int]:
    """Start the evidence from nothing, in a new epoch."""
    return {"epoch": await store.status.reset(**dict(signed or Signed()))}
