from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query

from shadow_core.record import Json
from shadow_store.stored import StoredComparison
from shadowlane.config import Store
from shadowlane.hub.context import HubIndex, HubStore
from shadowlane.hub.search import ComparisonIndex, Search, cursor
from shadowlane.hub.times import Time, parse_time
from shadowlane.verdict.api import PairId, assess_known
from shadowlane.verdict.live import Assessment

router = APIRouter(prefix="/v1")


async def _search(
    conversation: Annotated[str, Query(description="The key that the client sent.")] = "",
    q: Annotated[str, Query(description="Text in the request, arguments or answers.")] = "",
    tool: Annotated[str, Query(description="A tool that any side called.")] = "",
    finding: Annotated[str, Query(description="A finding's key.")] = "",
    differing: bool = False,
    since: Time = "",
    until: Time = "",
    before: Annotated[str, Query(description="The `next` of the page before.")] = "",
) -> Search:
    texts = conversation.strip(), q.strip(), tool.strip(), finding.strip()
    return Search(*texts, differing, parse_time("since", since), parse_time("until", until), before)


Searched = Annotated[Search, Depends(_search)]


@router.get("/comparisons")
async def comparisons(
    store: HubStore,
    index: HubIndex,
    search: Searched,
    pair: PairId = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> dict[str, Json]:
    """A line for each comparison, the latest first. `next` is null on the last page."""
    assessment = await assess_known(store, pair)
    found, older = await one_page(store, index, assessment, search, limit, offset)
    return {"comparisons": [_summary(each) for each in found], "next": older}


async def one_page(
    store: Store,
    index: ComparisonIndex,
    assessment: Assessment,
    search: Search,
    size: int,
    offset: int,
) -> tuple[list[StoredComparison], str | None]:
    """The comparisons, and where an older page would go on."""
    rows = (row for row in assessment.evidence.findings if row.key == search.finding)
    search = replace(search, examples=[each for row in rows for each in row.examples])
    ids = await index.find(assessment.pair_id or "", search, size + 1, offset)
    found = await stored_comparisons(store, ids[:size])
    return found, cursor(found[-1].at, found[-1].id) if found and len(ids) > size else None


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
