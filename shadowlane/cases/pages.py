"""The page on cases and smoke runs."""

from fastapi import Request
from fastapi.responses import Response

from shadowlane.cases.store import CaseResults
from shadowlane.console.web import NavigationLink, about_pair, page, page_router, panels_for
from shadowlane.examples.store import Examples
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import PairId, assess_known

router = page_router()
NAVIGATION = [NavigationLink("/cases", "Cases", keeps_pair=True)]


@router.get("/cases")
async def cases(request: Request, store: HubStore, pair: PairId = None) -> Response:
    assessment, results = await assess_known(store, pair), CaseResults(store.link)
    shown, reports = assessment.evidence.pair, await results.reports()
    smoke = await results.smoke() if store.config.smoke else []
    # Only the latest smoke runs are kept, and they say nothing of another version.
    is_known = assessment.pair_id is not None
    versions = {shown.candidate, shown.primary}
    if assessment.current:
        # A launched control is named after its commit, and a run that reached no agent has no name.
        versions |= {"", *(each.version for each in assessment.state.handshakes)}
    own_smoke = [each for each in smoke if not is_known or each.version in versions]
    ids = [each.example for report in reports for each in report.cases]
    ids += [each.example for each in own_smoke]
    return await page(
        request,
        "cases",
        **about_pair(assessment),
        reports=reports,
        kept=await Examples(store.link).kept(filter(None, ids)),
        smoke=own_smoke,
        panels=await panels_for(store, "cases", assessment),
    )
