"""The console's pages on a pair of versions: its verdict, findings and effects."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from fastapi import HTTPException, Request
from fastapi.responses import Response

from diffing import Finding, FindingTotal
from shadow_store.recording import TIMELINES
from shadow_store.skips import against_coverage
from shadowlane.config import Store
from shadowlane.console import _audit, _charts
from shadowlane.console._effects import Wanted
from shadowlane.console.web import PAGE_SIZE, Offset, about_pair, page, page_router, panels_for
from shadowlane.examples.store import Examples
from shadowlane.hub.comparisons import stored_comparisons
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import PairId, assess_known
from shadowlane.verdict.live import Assessment, assess

router = page_router()


@router.get("/")
async def overview(request: Request, store: HubStore, pair: PairId = None) -> Response:
    assessment = await assess_known(store, pair)
    return await page(
        request,
        "overview",
        **about_pair(assessment),
        timelines=await _timelines(store, assessment),
        against_coverage=against_coverage,
        panels=await panels_for(store, "overview", assessment),
    )


async def _timelines(store: Store, assessment: Assessment) -> dict[str, _charts.Timeline | None]:
    evidence = assessment.evidence
    span = (evidence.last_at or 0) - (evidence.first_at or 0)
    step = next((s for s, kept in TIMELINES.items() if span < s * (kept - 1)), max(TIMELINES))
    counts = await store.evidence.timeline(evidence.pair.id, step)
    sides = ["control", "candidate"] if assessment.verdict.has_control else ["candidate"]
    return {what: _charts.timeline(counts, step, what, sides) for what in ("effects", "tools")}


@router.get("/findings")
async def findings(
    request: Request, store: HubStore, pair: PairId = None, key: str | None = None
) -> Response:
    assessment = await assess_known(store, pair)
    if key is None:
        return await page(request, "findings", **about_pair(assessment))
    # Not from the ranked list, which lacks some that a comparison or an action still links to.
    row = next((row for row in assessment.evidence.findings if row.key == key), None)
    if row is None:
        raise HTTPException(404, f"this pair of versions has no finding `{key[:200]}`")
    total = FindingTotal(Finding.from_json(row.record), row.candidate, row.control, row.examples)
    examples = await stored_comparisons(store, row.examples)
    panels = await panels_for(store, "finding", assessment)
    return await page(
        request, "finding", **about_pair(assessment), total=total, examples=examples, panels=panels
    )


@router.get("/effects")
async def effects(
    request: Request, store: HubStore, wanted: Wanted, offset: Offset = 0
) -> Response:
    assessment = await assess_known(store, wanted.pair)
    if not request.query_params.get("side"):  # so that it shows what its CSV holds
        wanted = replace(wanted, side="candidate")
    found = [effect async for effect in _audit.matching(store, wanted, offset, PAGE_SIZE + 1)]
    names = ("tool", "side", "pair", "since", "until", "rollout")
    shown = [effect for _, effect in found[:PAGE_SIZE]]
    return await page(
        request,
        "effects",
        **about_pair(assessment),
        effects=shown,
        gaps=await _audit.gaps(store, wanted),
        kept=await Examples(store.link).kept(effect.comparison for effect in shown),
        by_tool=_effects_by_tool(assessment.evidence.sums),
        query={name: request.query_params.get(name, "") for name in names},
        paging={
            "is_first": not (offset or wanted.before),
            "older": found[PAGE_SIZE - 1][0] if len(found) > PAGE_SIZE else None,
        },
    )


def _effects_by_tool(sums: Mapping[str, float]) -> dict[str, dict[str, float]]:
    tools: dict[str, dict[str, float]] = defaultdict(dict)
    for name, amount in sums.items():
        if name.startswith("effects|"):
            _, side, tool = name.split("|", 2)
            tools[tool][side] = amount
    return dict(sorted(tools.items(), key=lambda item: -sum(item[1].values())))


@router.get("/pairs")
async def pairs(request: Request, store: HubStore) -> Response:
    kept = [await assess(store, each.pair.id) for each in await store.evidence.pairs()]
    return await page(request, "pairs", assessments=[each for each in kept if each.pair_id])
