"""Backtests that were sent here, and the state of the archive."""

import re
import time
from dataclasses import asdict

from fastapi import APIRouter, HTTPException, Request

from shadow_core.errors import RecordError
from shadow_core.record import Json
from shadow_store.archive_queue import ArchiveQueue
from shadowlane.backtest._groups import without_details
from shadowlane.backtest.results import BacktestResult
from shadowlane.backtest.store import SentBacktests
from shadowlane.config import Store
from shadowlane.hub.context import HubStore

router = APIRouter(prefix="/v1")

_MAX_BYTES = 2 * 2**20
_ANY_OBJECT = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}


@router.post("/backtests", openapi_extra={"requestBody": _ANY_OBJECT})
async def send(request: Request, store: HubStore) -> dict[str, str]:
    """Where `shadowlane backtest --report` sends its result."""
    if len(body := await request.body()) > _MAX_BYTES:
        raise HTTPException(413, f"a backtest's result may have up to {_MAX_BYTES} bytes")
    result = BacktestResult.from_json(body)
    if not re.fullmatch("[0-9a-f]{12}", result.id) or not result.at > 0:
        raise RecordError("a backtest has an id of 12 hex digits, and a Unix time")
    if result.agent != store.config.name:
        raise RecordError(f"it is of {result.agent[:100]}, and this hub is {store.config.name}'s")
    result.at = min(result.at, time.time())
    for each in result.candidates:
        each.findings = without_details(each.findings)
    await SentBacktests(store.link).put(result)
    return {"id": result.id, "path": f"/backtests/{result.id}"}


@router.get("/backtests")
async def backtests(store: HubStore) -> dict[str, Json]:
    """The newest first, each with its candidates' verdicts."""

    def brief(result: BacktestResult) -> Json:
        candidates = [
            {"name": each.name, "candidate": each.verdict.candidate, "build": each.build}
            | {"verdict": each.verdict.verdict, "reason": each.verdict.reason}
            for each in result.candidates
        ]
        about = {"id": result.id, "at": result.at, "reference": result.reference}
        return about | {"candidates": candidates}

    return {"backtests": [brief(each) for each in await SentBacktests(store.link).latest()]}


@router.get("/backtests/{id}")
async def backtest(id: str, store: HubStore) -> dict[str, Json]:
    return (await sent_backtest(store, id)).to_dict()


@router.get("/archive")
async def archive(store: HubStore) -> dict[str, Json]:
    """What the workers have written to the archive, and what they have missed."""
    status = await ArchiveQueue(store.link).status()
    return {"enabled": store.config.archive is not None} | asdict(status)


async def sent_backtest(store: Store, id: str) -> BacktestResult:
    if (result := await SentBacktests(store.link).get(id)) is None:
        raise HTTPException(404, "there is no such backtest; only the latest are kept")
    return result
