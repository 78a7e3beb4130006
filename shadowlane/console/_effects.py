"""The audit log of the writes that shadow processes would have made, and that canaries made."""

import json
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from fastapi.responses import StreamingResponse

from shadow_store.stored import Effect
from shadowlane.console import _audit
from shadowlane.console._audit import EffectFilter
from shadowlane.console.web import Offset
from shadowlane.hub.context import HubStore
from shadowlane.hub.times import Time, parse_time
from shadowlane.verdict.api import PairId

router = APIRouter(prefix="/v1")

_CHUNK = 64 * 1024


async def _filter(
    tool: str = "",
    side: Annotated[
        Literal["", "candidate", "control", "both", "canary"],
        Query(description="By default the candidate in CSV, and both shadows in JSON."),
    ] = "",
    format: Literal["json", "csv"] = "json",
    rollout: Annotated[str, Query(description="With `side=canary`.", max_length=64)] = "",
    pair: PairId = None,
    since: Time = "",
    until: Time = "",
    before: Annotated[
        str | None,
        Query(
            description="The `next` of the page before.", pattern=r"^[1-9][0-9]{0,17}-[0-9]{1,9}$"
        ),
    ] = None,
) -> EffectFilter:
    times = parse_time("since", since), parse_time("until", until)
    # Summed in a spreadsheet, both sides together would count each write twice.
    side = side or ("candidate" if format == "csv" else "both")
    if side == "canary":
        return EffectFilter(tool.strip() or None, side, None, *times, before, rollout or None)
    return EffectFilter(
        tool.strip() or None, None if side == "both" else side, pair, *times, before
    )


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
    download: Annotated[bool, Query(include_in_schema=False)] = False,
) -> StreamingResponse:
    """The effects of the shadows, or the canary's real ones, redacted, the latest first."""
    found = _audit.matching(store, wanted, offset, limit)
    gaps = await _audit.gaps(store, wanted)
    columns = _audit.CANARY_COLUMNS if wanted.side == "canary" else _audit.CSV_COLUMNS
    chunks = _chunks(_csv(found, columns) if format == "csv" else _json(found, gaps))
    first = await anext(chunks)  # while trouble with Redis can still be a 503

    async def body() -> AsyncIterator[str]:
        yield first
        async for chunk in chunks:
            yield chunk

    disposition = "attachment" if download or format == "csv" else "inline"
    name = store.config.name + ("-canary" if wanted.side == "canary" else "") + "-effects"
    # A CSV has no other place to say so.
    name += "-incomplete" if gaps else ""
    headers = {
        "x-content-type-options": "nosniff",
        "content-disposition": f'{disposition}; filename="{name}.{format}"',
    }
    media_type = "text/csv" if format == "csv" else "application/json"
    return StreamingResponse(body(), headers=headers, media_type=media_type)


async def _csv(
    found: AsyncIterator[tuple[str, Effect]], columns: Sequence[str]
) -> AsyncIterator[str]:
    # Without a byte order mark, Excel reads the file in the system's own encoding.
    yield "\ufeff" + _audit.csv_line(columns)
    async for _, effect in found:
        yield _audit.csv_row(effect)


async def _json(found: AsyncIterator[tuple[str, Effect]], gaps: list[str]) -> AsyncIterator[str]:
    yield '{"effects": ['
    separator, last = "\n", None
    async for place, effect in found:
        yield separator + json.dumps(effect.to_dict(), ensure_ascii=False)
        separator, last = ",\n", place
    yield f'], "next": {json.dumps(last)}, "gaps": {json.dumps(gaps)}}}\n'


async def _chunks(parts: AsyncIterator[str]) -> AsyncIterator[str]:
    chunk = ""
    async for part in parts:
        chunk += part
        if len(chunk) >= _CHUNK:
            yield chunk
            chunk = ""
    yield chunk
