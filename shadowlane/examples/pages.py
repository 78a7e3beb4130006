"""The page on one example, and the list to which a count of examples leads."""

from fastapi import HTTPException, Request
from fastapi.responses import Response

from shadowlane.console.links import FileLinks, HubLinks
from shadowlane.console.web import PAGE_SIZE, Offset, page, page_router, redirect
from shadowlane.examples.routes import GONE, Group, Source, Tag, heads
from shadowlane.examples.store import Examples
from shadowlane.hub.comparisons import stored_comparisons
from shadowlane.hub.context import HubStore
from shadowlane.hub.search_text import key_in

router = page_router()


@router.get("/examples")
async def examples(
    request: Request,
    store: HubStore,
    source: Source = "",
    group: Group = "",
    tag: Tag = "",
    offset: Offset = 0,
) -> Response:
    found, end = await heads(store, source, group, tag), offset + PAGE_SIZE
    return await page(
        request,
        "examples",
        heads=found[offset:end],
        total=len(found),
        query={"source": source, "group": group, "tag": tag},
        offset=offset,
        older=end if found[end:] else None,
    )


@router.get("/examples/{id}")
async def example(request: Request, store: HubStore, id: str) -> Response:
    if found := await Examples(store.link).get(id):
        compared = [stored for each in found.exchanges if (stored := each.as_stored())]
        links = FileLinks(set(), set())
        shadowed = await stored_comparisons(store, [each.id for each in found.exchanges[:1]])
        live = shadowed[0].id if shadowed else None
        requests = (each.request.to_dict() for each in found.exchanges if each.request)
        key = next(filter(None, (key_in(each, found.conversation) for each in requests)), None)
        return await page(
            request,
            "example",
            example=found,
            compared=compared,
            comparison=live,
            key=key,
            links=links,
        )
    for stored in await stored_comparisons(store, [id]):
        links_to, key = HubLinks(stored.pair.id), stored.conversation
        return redirect(links_to.conversation(key, id) if key else links_to.comparison(id))
    raise HTTPException(404, GONE)
