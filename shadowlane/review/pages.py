"""The review list, in the console."""

from fastapi import Request
from fastapi.responses import Response

from shadowlane.console.web import NavigationLink, about_pair, page, page_router, panels_for
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import PairId, assess_known

router = page_router()
NAVIGATION = [NavigationLink("/review", "Review", True)]


@router.get("/review")
async def review(request: Request, store: HubStore, pair: PairId = None) -> Response:
    assessment = await assess_known(store, pair)
    panels = await panels_for(store, "review", assessment)
    return await page(request, "review_list", panels=panels, **about_pair(assessment))
