"""Blind review, in the console."""

import secrets
from typing import Annotated, Any

from fastapi import Query, Request
from fastapi.responses import Response

from shadowlane.config import Store
from shadowlane.console.links import HubLinks, url
from shadowlane.console.web import Panel, page, page_router, redirect, signed_form
from shadowlane.review.labels.api import BacktestId, HubDesk, Labelled
from shadowlane.review.labels.store import Labels
from shadowlane.verdict.api import PairId
from shadowlane.verdict.live import Assessment

router = page_router()

Short = Annotated[str, Query(max_length=1000)]
_KEPT_IN_LINKS = ("pair", "reader", "key", "more")


@router.get("/review/label")
async def label_page(
    request: Request,
    desk: HubDesk,
    pair: PairId = None,
    backtest: BacktestId = None,
    reader: Short = "",
    key: Short = "",
    more: bool = False,
    id: Short = "",
) -> Response:
    """`reader` stands for one tab: a reload shows the same pair, and others get their own."""
    subject = await desk.subject(pair, backtest)
    place = {"pair": subject.pair_id, "reader": reader or secrets.token_hex(8)}
    place |= {"key": key, "more": "1" if more else ""}
    if not reader:
        return redirect(url("/review/label", **place, id=id))
    shown = await desk.again(id) if id else await desk.next(subject, reader, key, more)
    mine = [each for each in await desk.labels.of(subject.pair_id) if each.reader == reader]
    done = sorted((each for each in mine if each.at), key=lambda each: each.at or 0)
    last = done[-1].id if done else ""
    progress: dict[str, Any] = {"labelled": await desk.labelled(subject), "last": last}
    return await page(request, "label", shown=shown, subject=subject, place=place, **progress)


@router.post("/review/label")
async def choose(request: Request, desk: HubDesk) -> Response:
    fields = await signed_form(request)
    place = {name: fields.get(name, "") for name in _KEPT_IN_LINKS}
    if undone := fields.get("undo"):
        await desk.undo(undone, place["reader"] or None)
        return redirect(url("/review/label", **place, id=undone))
    sent = Labelled.model_validate(fields)
    await desk.choose(sent.id, sent.better, place["reader"] or sent.by, sent.by, sent.note)
    return redirect(fields.get("back") or url("/review/label", **place))


@router.get("/review/labels")
async def labels_page(request: Request, desk: HubDesk, pair: PairId = None) -> Response:
    subject = await desk.subject(pair)
    labels = [each for each in await desk.labels.of(subject.pair_id) if each.at]
    labels.sort(key=lambda each: (each.candidate_is != "worse", -(each.at or 0)))
    links = HubLinks(subject.pair_id)
    return await page(request, "labels", labels=labels, subject=subject, links=links)


async def panels(store: Store, name: str, assessment: Assessment | None) -> list[Panel]:
    if name not in ("review", "overview") or assessment is None or not assessment.pair_id:
        return []
    verdict = assessment.verdict
    check = next((each for each in verdict.checks if each.name == "labels"), None)
    if name == "overview" and not (check or verdict.labels_for):
        return []
    values = {"verdict": verdict, "check": check, "pair": assessment.pair_id}
    return [Panel(name, "labels_card.html", values)]


async def comparison_panels(store: Store, pair_id: str, comparison: str) -> list[Panel]:
    labels = Labels(store.link)
    own = [each for each in await labels.of(pair_id) if each.comparison == comparison]
    values = {
        "labels": [each for each in own if each.candidate_is],
        "judge": await labels.judged.reason_for(comparison),
        "comparison": comparison,
    }
    return [Panel("comparison", "labels_of_comparison.html", values)]
