"""The review list, for programs."""

from fastapi import APIRouter

from shadow_core.record import Json
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import PairId, assess_known

router = APIRouter(prefix="/v1")


@router.get("/review")
async def review(store: HubStore, pair: PairId = None) -> dict[str, Json]:
    """Everything that the pass waits on from a person. Any item's key can be accepted."""
    assessment = await assess_known(store, pair)
    verdict = assessment.verdict
    return {
        "pair": assessment.pair_id,
        "verdict": verdict.verdict,
        "items": [item.to_dict() for item in verdict.review],
    }
