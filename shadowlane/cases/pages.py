"""The page on cases and smoke runs."""

from fastapi import Request
from fastapi.responses import Response

from shadowlane.cases.smoke_health import smoke_health
from shadowlane.cases.store import CaseResults
from shadowlane.config import Store
from shadowlane.console.web import NavigationLink, Panel, about_pair, page, page_router, panels_for
from shadowlane.examples.store import Examples
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import PairId, assess_known
from shadowlane.verdict.live import Assessment

router = page_router()
NAVIGATION = [NavigationLink("/cases", "Cases", keeps_pair=True)]


@router.get("/cases")
async def cases(request: Request, store: HubStore, pair: PairId = None) -> Response:
    assessment, results = await assess_known(store, pair), CaseResults(store.link)
    reports, smoke = await results.reports(), await smoke_health(store, assessment)
    ids = [each.example for report in reports for each in report.cases]
    ids += [each.example for each in smoke.results]
    return await page(
        request,
        "cases",
        **about_pair(assessment),
        reports=reports,
        kept=await Examples(store.link).kept(filter(None, ids)),
        smoke=smoke.results,
        smoke_stopped=smoke.stopped,
        panels=await panels_for(store, "cases", assessment),
    )


async def panels(store: Store, name: str, assessment: Assessment | None) -> list[Panel]:
    if name != "overview" or assessment is None or not assessment.current:
        return []
    return [Panel("notices", "smoke_notice.html", {"smoke": await smoke_health(store, assessment)})]
