"""The page on cases and smoke runs."""

from fastapi import Request
from fastapi.responses import Response

from shadowlane.cases.store import CaseResults
from shadowlane.console.web import NavigationLink, about_pair, page, page_router, panels_for
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import PairId, assess_known

router = page_router()
NAVIGATION = [NavigationLink("/cases", "Cases", keeps_pair=True)]


@router.get("/cases")
async def cases(request: Request, store: HubStore, pair: PairId = None) -> Response:
    assessment, results = await assess_known(store, pair), CaseResults(store.link)
    shown, latest = assessment.evidence.pair, await results.reported()
    smoke = await results.smoke() if store.config.smoke else []
    # Only the latest results are kept, and they say nothing of another version.
    is_known = assessment.pair_id is not None
    other = latest if is_known and latest and latest.version != shown.candidate else None
    versions = {shown.candidate, shown.primary}
    if assessment.current:
        # A launched control is named after its commit, and a run that reached no agent has no name.
        versions |= {"", *(each.version for each in assessment.state.handshakes)}
    own_smoke = [each for each in smoke if not is_known or each.version in versions]
    return await page(
        request,
        "cases",
        **about_pair(assessment),
        summary=None if other else latest,
        other=other,
        smoke=own_smoke,
        panels=await panels_for(store, "cases", assessment),
    )
