from dataclasses import dataclass, field, replace
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query

from shadow_core.record import Json
from shadow_store.stored import StoredComparison
from shadowlane.config import Store
from shadowlane.examples.records import ExampleHead
from shadowlane.hub.context import HubIndex, HubStore
from shadowlane.hub.search import ComparisonIndex, Search, cursor
from shadowlane.hub.search_canary import served_by_canary
from shadowlane.hub.search_notes import notes_on
from shadowlane.hub.times import Time, parse_time
from shadowlane.verdict.api import PairId, assess_known
from shadowlane.verdict.live import Assessment

router = APIRouter(prefix="/v1")


async def search_of(
    conversation: Annotated[str, Query(description="The key that the client sent.")] = "",
    q: Annotated[str, Query(description="Words and quoted phrases, all to be found.")] = "",
    tool: Annotated[str, Query(description="A tool that any side called.")] = "",
    finding: Annotated[str, Query(description="A finding's key.")] = "",
    differing: bool = False,
    since: Time = "",
    until: Time = "",
    before: Annotated[str, Query(description="The `next` of the page before.")] = "",
) -> Search:
    texts = conversation.strip(), q.strip(), tool.strip(), finding.strip()
    return Search(*texts, differing, parse_time("since", since), parse_time("until", until), before)


Searched = Annotated[Search, Depends(search_of)]


@router.get("/comparisons")
async def comparisons(
    store: HubStore,
    index: HubIndex,
    search: Searched,
    pair: PairId = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> dict[str, Json]:
    """A line for each comparison, the latest first. `next` is null on the last page.

    A search covers every version, unless `pair` is given. `notes` say what it could not find,
    and `canary` lists the conversations that match among those that a canary served.
    """
    assessment = await assess_known(store, pair)
    found = await one_page(store, index, assessment, search, limit, offset, pair is not None)
    listed = [_summary(each) for each in found.comparisons]
    canary = [each.to_dict() for each in found.canary]
    return {"comparisons": listed, "next": found.older, "notes": found.notes, "canary": canary}


@dataclass
class Found:
    comparisons: list[StoredComparison]
    older: str | None  # where the next page goes on
    notes: list[str]
    canary: list[ExampleHead] = field(default_factory=list)


async def one_page(
    store: Store,
    index: ComparisonIndex,
    assessment: Assessment,
    search: Search,
    size: int,
    offset: int,
    only_this_pair: bool,
) -> Found:
    rows = (row for row in assessment.evidence.findings if row.key == search.finding)
    search = replace(search, examples=[each for row in rows for each in row.examples])
    pair = None if search.has_filter and not only_this_pair else assessment.pair_id or ""
    ids = await index.find(pair, search, size + 1, offset)
    found = await stored_comparisons(store, ids[:size])
    older = cursor(found[-1].at, found[-1].id) if found and len(ids) > size else None
    notes, canary = [], []
    if search.has_filter and not (offset or search.before):
        canary = [] if only_this_pair else await served_by_canary(store.link, search)
        if pair is not None and not found and await index.find(None, search, 1):
            notes = ["Comparisons of other versions match."]
        else:
            is_empty = not (found or canary)
            notes = await notes_on(store, search.q or search.conversation, index.size, is_empty)
    return Found(found, older, notes, canary)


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
        "pair": stored.pair.id,
        "conversation": stored.conversation,
        "effects_match": diff.effects_match,
        "tools_match": diff.tools_match,
        "distance": diff.distance,
        "tainted": stored.comparison.tainted,
        "findings": [finding.key for finding in diff.findings],
    }
