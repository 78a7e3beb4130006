"""The audit log of the writes that shadow processes would have made."""

import json
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from fastapi.responses import StreamingResponse

from shadow_store.stored import Effect
from shadowlane.console import _audit
from shadowlane.console._audit import EffectFilter
from shadowlane.console.web import Offset
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import PairId

router = APIRouter(prefix="/v1")

Time = Annotated[str, Query(description="Unix seconds, ISO 8601 in UTC, or an age such as 2h.")]
_CHUNK = 64 * 1024


async def _filter(
    tool: str = "",
    side: Literal["", "candidate", "control"] = "",
    pair: PairId = None,
    since: Time = "",
    until: Time = "",
) -> EffectFilter:
    times = _audit.parse_time("since", since), _audit.parse_time("until", until)
    return EffectFilter(tool or None, side or None, pair, *times)


Wanted = Annotated[EffectFilter, Depends(_filter)]


@router.get(
    "/effects",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/json": {}, "text/csv": {}}}},
)
async def effects(
    store: HubStore,
    wanted: Wanted,
    format: Literal["json", "csv"] = "json",
    limit: Annotated[int | None, Query(ge=1, description="All of them, by default.")] = None,
    offset: Offset = 0,
) -> StreamingResponse:
    """The effects of the candidate and the control, redacted, the latest first."""
    found = _audit.matching(store, wanted, offset, limit)
    chunks = _chunks(_csv(found) if format == "csv" else _json(found))
    first = await anext(chunks)  # while trouble with Redis can still be a 503

    async def body() -> AsyncIterator[str]:
        yield first
        async for chunk in chunks:
            yield chunk

    headers = {"x-content-type-options": "nosniff"}
    if format == "json":
        return StreamingResponse(body(), headers=headers, media_type="application/json")
    headers["content-disposition"] = f'attachment; filename="{store.config.name}-effects.csv"'
    return StreamingResponse(body(), headers=headers, media_type="text/csv")


async def _csv(found: AsyncIterator[Effect]) -> AsyncIterator[str]:
    yield _audit.csv_line(_audit.CSV_COLUMNS)
    async for effect in found:
        yield _audit.csv_row(effect)


async def _json(found: AsyncIterator[Effect]) -> AsyncIterator[str]:
    yield '{"effects": ['
    separator = "\n"
    async for effect in found:
        yield separator + json.dumps(effect.to_dict(), ensure_ascii=False)
        separator = ",\n"
    yield "]}\n"


async def _chunks(parts: AsyncIterator[str]) -> AsyncIterator[str]:
    chunk = ""
    async for part in parts:
        chunk += part
        if len(chunk) >= _CHUNK:
            yield chunk
            chunk = ""
    yield chunk
