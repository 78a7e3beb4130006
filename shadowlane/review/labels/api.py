"""Blind review, for programs."""

import json
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import Field

from shadow_core.record import Json
from shadowlane.console import user_message
from shadowlane.hub.context import HubIndex, HubStore
from shadowlane.review.labels.continuations import continuations
from shadowlane.review.labels.desk import Desk
from shadowlane.review.labels.records import Choice, Label
from shadowlane.review.labels.sent import Sent, SentEvidence, SentPair
from shadowlane.verdict.api import PairId, Signed

router = APIRouter(prefix="/v1/review")

_ANY_OBJECT = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}
_EXPORTED = (
    *("id", "at", "by", "note", "candidate_is", "drawn_for", "judged"),
    *("pair", "primary", "candidate", "comparison", "conversation"),
)


async def _desk(store: HubStore, index: HubIndex) -> Desk:
    return Desk(store, index)


HubDesk = Annotated[Desk, Depends(_desk)]
BacktestId = Annotated[str | None, Query(description="A backtest's id.", pattern="^[0-9a-f]{12}$")]
Name = Annotated[str, Query(max_length=200, description="Who labels. Each name gets its own pair.")]
SentId = Annotated[str, Path(pattern="^[0-9a-f]{16}$")]


class Labelled(Signed):
    id: str = Field(min_length=1, max_length=1000)
    better: Choice


@router.get("/next", response_model=None)
async def next_pair(
    desk: HubDesk,
    by: Name = "",
    key: Annotated[str, Query(description="Draw among those with this finding on writes.")] = "",
    more: Annotated[bool, Query(description="Go on although none is needed.")] = False,
    pair: PairId = None,
    backtest: BacktestId = None,
) -> Response:
    """A pair to label, with nothing that tells the sides apart. 204 if none is needed."""
    subject = await desk.subject(pair, backtest)
    if (shown := await desk.next(subject, by, key, more)) is None:
        return Response(status_code=204)
    progress = {"labelled": await desk.labelled(subject), "needed": subject.verdict.labels_needed}
    return JSONResponse(shown.to_dict() | progress, headers={"cache-control": "no-store"})


@router.post("/labels")
async def label(sent: Labelled, desk: HubDesk) -> dict[str, Json]:
    """Say which of a pair is better: `a`, `b` or `same`, or `skip`. The verdict follows at once."""
    kept = await desk.choose(sent.id, sent.better, sent.by, sent.by, sent.note)
    return {"id": kept.id, "evidence": kept.is_evidence and sent.better != "skip"}


@router.delete("/labels/{id}")
async def undo(
    id: str,
    desk: HubDesk,
    by: Annotated[str | None, Query(description="Only if it is this person's.")] = None,
) -> dict[str, Json]:
    """Take back a label or a skip. The pair is then drawn again."""
    return {"id": (await desk.undo(id, by)).id}


@router.get("/labels", response_class=StreamingResponse)
async def export(store: HubStore, desk: HubDesk, pair: PairId = None) -> Response:
    """Every label and note as JSON Lines, with its pair's text while that is kept."""

    async def line(label: Label) -> str:
        fields = {"format": Label.FORMAT, "evidence": label.is_evidence}
        line: dict[str, Json] = fields | {name: getattr(label, name) for name in _EXPORTED}
        if stored := await desk.labels.pools.kept(label.id):
            sides = (each.to_dict() for each in continuations(stored.comparison, store.config))
            line["request"] = user_message(stored.request)
            line["continuations"] = dict(zip(("primary", "candidate"), sides, strict=True))
        return json.dumps(line) + "\n"

    labels = [
        each
        async for each in desk.labels.every()
        if each.candidate_is and pair in (None, each.pair)
    ]

    async def lines() -> AsyncIterator[str]:
        for each in labels:
            yield await line(each)

    headers = {"content-disposition": 'attachment; filename="labels.jsonl"'}
    return StreamingResponse(lines(), headers=headers, media_type="application/x-ndjson")


@router.get("/verdict")
async def verdict(
    desk: HubDesk, pair: PairId = None, backtest: BacktestId = None
) -> dict[str, Json]:
    """The verdict on what is being labelled, which may be a backtest's candidate."""
    subject = await desk.subject(pair, backtest)
    return subject.verdict.to_dict() | {"pair": subject.pair_id or None}


@router.post("/sent/{id}", openapi_extra={"requestBody": _ANY_OBJECT})
async def send_evidence(id: SentId, request: Request, store: HubStore) -> dict[str, str]:
    """Where `shadowlane backtest --report --label` sends a candidate's evidence."""
    await Sent(store.link).put(id, SentEvidence.from_json(await request.body()))
    return {"path": f"/review/label?pair={id}"}


@router.post("/sent/{id}/pairs", openapi_extra={"requestBody": _ANY_OBJECT})
async def send_pair(id: SentId, request: Request, store: HubStore) -> dict[str, str]:
    """Where it sends each of that candidate's pairs."""
    await Sent(store.link).add(id, SentPair.from_json(await request.body()))
    return {}
