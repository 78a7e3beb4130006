"""The console's pages on what happened: the search, one comparison, and one conversation."""

from fastapi import HTTPException, Request
from fastapi.responses import Response

from shadowlane.config import Store
from shadowlane.console.links import HubLinks
from shadowlane.console.web import PAGE_SIZE, Offset, about_pair, page, page_router
from shadowlane.features import parts
from shadowlane.hub.comparisons import Searched, one_page, stored_comparisons
from shadowlane.hub.context import HubIndex, HubStore
from shadowlane.verdict.api import PairId, assess_known
from shadowlane.verdict.live import current_pair

router = page_router()

_CHAT_PAGE_SIZE = 200


async def _earlier(store: Store, pair_id: str | None) -> str | None:
    current = current_pair(store.config, await store.status.read())
    return None if current and current.id == pair_id else pair_id


@router.get("/comparisons")
async def comparisons(
    request: Request,
    store: HubStore,
    index: HubIndex,
    search: Searched,
    pair: PairId = None,
    offset: Offset = 0,
) -> Response:
    assessment = await assess_known(store, pair)
    listed, older = await one_page(store, index, assessment, search, PAGE_SIZE, offset)
    names = ("q", "conversation", "tool", "finding", "since", "until")
    query = {name: request.query_params.get(name, "") for name in names}
    called = (
        name.split("|", 2)[2] for name in assessment.evidence.sums if name.startswith("calls|")
    )
    return await page(
        request,
        "comparisons",
        **about_pair(assessment),
        listed=listed,
        query=query | {"pair": assessment.pair_id, "differing": search.differing and 1},
        tools=sorted(set(called)),
        paging={"is_first": not (offset or search.before), "older": older},
    )


@router.get("/comparisons/{id}")
async def comparison(request: Request, store: HubStore, index: HubIndex, id: str) -> Response:
    found = await stored_comparisons(store, [id])
    if not found:
        raise HTTPException(404, "there is no such comparison: it may be past retention")
    stored, pair_id = found[0], found[0].pair.id
    ids = await index.conversation(pair_id, stored.conversation) if stored.conversation else []
    makers = (part.comparison_panels for part in parts(lambda feature: feature.hub()))
    panels = [panel for make in makers if make for panel in await make(store, pair_id, id)]
    return await page(
        request,
        "comparison",
        panels=panels,
        earlier=await _earlier(store, pair_id),
        stored=stored,
        links=HubLinks(pair_id),
        conversation=ids if id in ids else [],
    )


@router.get("/conversations/{key:path}")
async def conversation(
    request: Request, store: HubStore, index: HubIndex, key: str, pair: PairId = None, at: str = ""
) -> Response:
    """`key` is what the client sent, or its digest. A long one opens on the page that has `at`."""
    assessment = await assess_known(store, pair)
    if not (key and (ids := await index.conversation(assessment.pair_id or "", key))):
        raise HTTPException(404, "this pair of versions has no such conversation, or no longer")
    start = (ids.index(at) if at in ids else 0) // _CHAT_PAGE_SIZE * _CHAT_PAGE_SIZE
    end = start + _CHAT_PAGE_SIZE
    return await page(
        request,
        "conversation",
        **about_pair(assessment),
        key=key,
        requests=await stored_comparisons(store, ids[start:end]),
        total=len(ids),
        before=ids[start - 1] if start else None,
        after=ids[end] if end < len(ids) else None,
    )
