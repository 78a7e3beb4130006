"""The console's pages on the service itself, and on the rollout."""

from fastapi import Request
from fastapi.responses import Response

from shadow_core._store._alerts import Alerts
from shadow_worker._canary_status import canary_status
from shadowlane._console._links import HubLinks
from shadowlane._console._web import page, page_router
from shadowlane._hub._context import HubStore

router = page_router()

_ACTIONS = 100


@router.get("/operations")
async def operations(request: Request, store: HubStore) -> Response:
    alerts = Alerts(store.link)
    return await page(
        request,
        "operations",
        state=await store.status.read(),
        firing=await alerts.firing(),
        failures=await alerts.failures(),
        set_aside=await store.backlog.set_aside(),
        actions=await store.status.actions(_ACTIONS),
        links_of=HubLinks,
    )


@router.get("/canary")
async def canary(request: Request, store: HubStore) -> Response:
    return await page(request, "canary", canary=await canary_status(store))
