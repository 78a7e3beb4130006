"""The verdict, the findings behind it, and what a person can do about them."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field

from diffing import Scope, Verdict, read_accepts
from shadow_core.errors import ShadowlaneError
from shadow_core.record import Json
from shadowlane.config import Store
from shadowlane.hub.context import HubStore
from shadowlane.verdict.live import Assessment, assess

router = APIRouter(prefix="/v1")

PairId = Annotated[str | None, Query(description="An earlier pair's id.", pattern="^[0-9a-f]{16}$")]


class Signed(BaseModel):
    by: str = Field(default="", max_length=200)
    note: str = Field(default="", max_length=2000)


class Review(Signed):
    # With `@` and an item's `covers` after it, it covers only what was listed then.
    key: str = Field(max_length=10_000)
    # So that a finding read on one pair is not accepted for the pair that has replaced it.
    pair: str | None = Field(default=None, pattern="^[0-9a-f]{16}$")


@router.get("/verdict")
async def verdict(
    store: HubStore, candidate: str | None = None, pair: str | None = None
) -> dict[str, Json]:
    """Always 200. With `candidate`, it is `wait` unless that very version is being shadowed."""
    try:
        assessment = await assess(store, pair, candidate or None)
    except ShadowlaneError as error:
        return Verdict("wait", f"the evidence cannot be read: {error}").to_dict() | {"pair": None}
    return assessment.verdict.to_dict() | {"pair": assessment.pair_id}


@router.get("/findings")
async def findings(store: HubStore, pair: PairId = None) -> dict[str, Json]:
    """Ranked by excess over the control, writes first."""
    assessment = await assess_known(store, pair)
    accepted = assessment.evidence.accepted
    return {
        "pair": assessment.pair_id,
        "findings": [
            total.finding.to_dict()
            | {"candidate": total.candidate, "control": total.control, "examples": total.examples}
            | {
                "accepted": action.to_dict()
                if (action := accepted.get(total.finding.key))
                else None
            }
            for total in assessment.findings
        ],
        "suggestions": [suggestion.to_dict() for suggestion in assessment.suggestions],
    }


@router.post("/findings/accept")
async def accept(review: Review, store: HubStore) -> dict[str, Json]:
    """Accept a finding or any item of the review, as it now is. Answers with the new verdict."""
    return await set_accepted(store, review, True)


@router.post("/findings/undo")
async def undo(review: Review, store: HubStore) -> dict[str, Json]:
    """Count an accepted finding again. Answers with the new verdict."""
    return await set_accepted(store, review, False)


async def set_accepted(
    store: Store, review: Review, accepted: bool, seen: str = ""
) -> dict[str, Json]:
    assessment = await assess_known(store, review.pair)
    ((key, given),) = read_accepts([review.key]).items()
    listed = any(item.key == key for item in assessment.verdict.review)
    now = assessment.scope_of(key)
    if assessment.pair_id is None or now is None:
        raise HTTPException(
            404, f"there is no finding {key!r}: `shadowlane review` lists what can be accepted"
        )
    earlier = assessment.evidence.accepted.get(key)
    covers = given or now
    if earlier and earlier.covers:
        covers |= Scope.read(earlier.covers)
    await store.evidence.set_accepted(
        assessment.pair_id,
        key,
        accepted,
        review.by,
        review.note,
        str(covers) if accepted else "",
        widens=bool(earlier and listed),
        seen=seen,
    )
    return await verdict(store, pair=assessment.pair_id)


async def assess_known(store: Store, pair: str | None) -> Assessment:
    assessment = await assess(store, pair)
    if pair is not None and assessment.pair_id is None:
        raise HTTPException(404, f"there is no pair {pair}: it may be past retention.max_pairs")
    return assessment
