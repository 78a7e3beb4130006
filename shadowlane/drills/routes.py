"""What drills have shown."""

from fastapi import APIRouter

from shadow_core.record import Json
from shadowlane.drills.store import Drills
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import PairId, assess_known

router = APIRouter(prefix="/v1")


@router.get("/drills")
async def drills(store: HubStore, pair: PairId = None) -> dict[str, Json]:
    """Who looped, repeated a write or wrote after a failed step, under faults."""
    pair_id = (await assess_known(store, pair)).pair_id
    found = await Drills(store.link).report(pair_id)
    return {"enabled": bool(store.config.drills.share), "pair": pair_id} | found.to_dict()
