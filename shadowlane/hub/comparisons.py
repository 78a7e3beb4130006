from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from shadow_core.record import Json
from shadow_store.stored import StoredComparison
from shadowlane.config import Store
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import PairId, assess_known

router = APIRouter(prefix="/v1")


@router.get("/comparisons")
async def comparisons(
    store: HubStore,
    pair: PairId = None,
    finding: Annotated[str | None, Query(description="Only this finding's examples.")] = None,
    differing: bool = False,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> dict[str, Json]:
    """A line for each comparison, the latest first."""
    assessment = await assess_known(store, pair)
    if finding is not None:
        rows = [row for row in assessment.evidence.findings if row.key == finding]
        ids = [each for row in rows for each in row.examples][offset : offset + limit]
    else:
        ids = await store.comparisons.latest(assessment.pair_id or "", limit, offset, differing)
    return {"comparisons": [_summary(each) for each in await stored_comparisons(store, ids)]}


@router.get("/comparisons/{id}")
async def comparison(id: str, store: HubStore) -> dict[str, Json]:
    """The redacted request, the runs and their differences."""
    found = await stored_comparisons(store, [id])
    if not found:
        raise HTTPException(404, "there is no such comparison: it may be past retention")
    return {"format": StoredComparison.FORMAT} | found[0].to_dict()


async def stored_comparisons(store: Store, ids: list[str]) -> list[StoredComparison]:
    return [StoredComparison.from_json(record) for record in await store.comparisons.get(ids)]


def _summary(stored: StoredComparison) -> dict[str, Json]:
    diff = stored.comparison.candidate_diff
    return {
        "id": stored.id,
        "at": stored.at,
        "conversation": stored.conversation,
        "effects_match": diff.effects_match,
        "tools_match": diff.tools_match,
        "distance": diff.distance,
        "tainted": stored.comparison.tainted,
        "findings": [finding.key for finding in diff.findings],
    }
