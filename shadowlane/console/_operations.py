"""The console's page on the service itself."""

from fastapi import Request
from fastapi.responses import Response

from shadowlane.console.links import HubLinks
from shadowlane.console.web import page, page_router, panels_for
from shadowlane.hub.context import HubStore

router = page_router()

_ACTIONS = 100


@router.get("/operations")
async def operations(request: Request, store: HubStore) -> Response:
    return await page(
        request,
        "operations",
        state=await store.status.read(),
        panels=await panels_for(store, "operations"),
        set_aside=await store.backlog.set_aside(),
        actions=await store.status.actions(_ACTIONS),
        links_of=HubLinks,
    )
