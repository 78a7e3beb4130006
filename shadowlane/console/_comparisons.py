"""The console's pages on what happened: the search, one comparison, and one conversation."""

from fastapi import HTTPException, Request
from fastapi.responses import Response

from shadow_core.traffic import conversation_digest
from shadowlane.config import Store
from shadowlane.console.links import HubLinks
from shadowlane.console.web import PAGE_SIZE, Offset, about_pair, page, page_router
from shadowlane.features import parts
from shadowlane.hub.comparisons import Found, one_page, search_of, stored_comparisons
from shadowlane.hub.context import HubIndex, HubStore
from shadowlane.hub.search_notes import notes_on
from shadowlane.hub.search_text import client_key
from shadowlane.hub.times import UnreadableTime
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
    differing: bool = False,
    before: str = "",
    pair: PairId = None,
    offset: Offset = 0,
) -> Response:
    assessment = await assess_known(store, pair)
    names = ("q", "conversation", "tool", "finding", "since", "until")
    query = {name: request.query_params.get(name, "") for name in names}
    found, problem = Found([], None, []), ""
    try:
        search = await search_of(**query, differing=differing, before=before)
        found = await one_page(store, index, assessment, search, PAGE_SIZE, offset, bool(pair))
    except UnreadableTime as error:  # the form stays, with all that was typed into it
        problem = str(error)
    called = (
        name.split("|", 2)[2] for name in assessment.evidence.sums if name.startswith("calls|")
    )
    return await page(
        request,
        "comparisons",
        400 if problem else 200,
        **about_pair(assessment),
        listed=found.comparisons,
        notes=found.notes,
        canary=found.canary,
        problem=problem,
        query=query | {"pair": pair, "differing": differing and 1},
        tools=sorted(set(called)),
        paging={"is_first": not (offset or before), "older": found.older},
    )


@router.get("/comparisons/{id}")
async def comparison(request: Request, store: HubStore, index: HubIndex, id: str) -> Response:
    found = await stored_comparisons(store, [id])
    if not found:
        raise HTTPException(404, "there is no such comparison: it may be past retention")
    stored, pair_id = found[0], found[0].pair.id
    ids = await index.conversation(stored.conversation) if stored.conversation else []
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
    """`key` is what the client sent, or its digest. It shows the requests of every version.

    A long one opens on the page that has `at`, or else the first request that differs.
    """
    assessment = await assess_known(store, pair)
    if not (key and (ids := await index.conversation(key))):
        notes = await notes_on(store, key, index.size, is_empty=True)
        raise HTTPException(404, " ".join(["no request of this conversation is kept.", *notes]))
    place = at
    if at not in ids and len(ids) > _CHAT_PAGE_SIZE:
        place = next(iter(await index.conversation(key, differing=True)), "")
    start = (ids.index(place) if place in ids else 0) // _CHAT_PAGE_SIZE * _CHAT_PAGE_SIZE
    end = start + _CHAT_PAGE_SIZE
    requests = await stored_comparisons(store, ids[start:end])
    was_typed = any(each.conversation == conversation_digest(key) for each in requests)
    return await page(
        request,
        "conversation",
        **about_pair(assessment),
        key=key,
        name=key if was_typed else client_key(requests),
        requests=requests,
        at=at,
        total=len(ids),
        before=ids[start - 1] if start else None,
        after=ids[end] if end < len(ids) else None,
    )
