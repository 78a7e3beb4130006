"""What changed, and what causes a finding."""

from typing import Annotated

from fastapi import APIRouter, Body, HTTPException

from shadow_core.errors import RecordError
from shadow_core.record import Json
from shadowlane.explain.store import Explanations
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import PairId, assess_known
from shadowlane.verdict.causes import Explanation

router = APIRouter(prefix="/v1")


@router.get("/changes")
async def changes(store: HubStore, pair: PairId = None) -> dict[str, Json]:
    """How the candidate's model requests differ from the primary's, and what `explain` found."""
    pair_id, kept = (await assess_known(store, pair)).pair_id, Explanations(store.link)
    explained = [each.to_dict() for each in (await kept.of_pair(pair_id)).values()]
    found = await kept.what_changed(pair_id)
    return {"pair": pair_id, "explanations": explained} | found.to_dict()


@router.post("/explanations")
async def add_explanation(
    store: HubStore, fields: Annotated[dict[str, Json], Body()], pair: PairId = None
) -> dict[str, Json]:
    """Keep the result of `shadowlane explain`, to show on its finding."""
    try:
        explanation = Explanation.from_dict(fields)
    except RecordError as error:
        raise HTTPException(422, str(error)) from None
    assessment = await assess_known(store, pair)
    keys = [each.key for each in assessment.evidence.findings]
    keys += [theme.key for theme in assessment.verdict.themes]
    if not assessment.pair_id or explanation.key not in keys:
        raise HTTPException(404, f"there is no finding {explanation.key[:200]!r}")
    await Explanations(store.link).add(assessment.pair_id, explanation)
    return {"pair": assessment.pair_id}
