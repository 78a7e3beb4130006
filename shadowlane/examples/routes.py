"""The conversations behind results."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request

from shadow_core.record import Json
from shadowlane.config import Store
from shadowlane.examples.records import MAX_EXCHANGES, SOURCES, Example, ExampleHead, Exchange
from shadowlane.examples.store import Examples
from shadowlane.hub.comparisons import stored_comparisons
from shadowlane.hub.context import HubIndex, HubStore
from shadowlane.hub.search import ComparisonIndex

router = APIRouter(prefix="/v1")

GONE = "there is no such example: it may be past retention, or erased"
_ANY_OBJECT = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}

Source = Annotated[str, Query(description=f"One of {', '.join(SOURCES)}.")]
Group = Annotated[str, Query(description="The result that they belong to.")]
Tag = Annotated[str, Query(description="What they are examples of, such as a finding's key.")]


@router.get("/examples")
async def examples(
    store: HubStore, source: Source = "", group: Group = "", tag: Tag = ""
) -> dict[str, Json]:
    """A line for each example, the latest first."""
    return {"examples": [each.to_dict() for each in await heads(store, source, group, tag)]}


@router.get("/examples/{id}")
async def example(id: str, store: HubStore, index: HubIndex) -> dict[str, Json]:
    """The redacted conversation. The id of a live comparison gives the one that it is in."""
    found = await Examples(store.link).get(id) or await _live(store, index, id)
    if found is None:
        raise HTTPException(404, GONE)
    return {"format": Example.FORMAT} | found.to_dict()


@router.post("/examples", openapi_extra={"requestBody": _ANY_OBJECT})
async def send(request: Request, store: HubStore) -> dict[str, str]:
    """Where `--report` sends the examples of a backtest or of cases."""
    sent = Example.from_json(await request.body())
    await Examples(store.link).keep([sent])
    return {"id": sent.id, "path": f"/examples/{sent.id}"}


async def heads(store: Store, source: str, group: str, tag: str) -> list[ExampleHead]:
    if source not in ("", *SOURCES):
        raise HTTPException(400, f"`source` is one of {', '.join(SOURCES)}")
    kept, sources = Examples(store.link), [source] if source else SOURCES
    found = [head for each in sources for head in await kept.listed(each, group, tag)]
    return sorted(found, key=lambda head: -head.at)


async def _live(store: Store, index: ComparisonIndex, id: str) -> Example | None:
    if not (found := await stored_comparisons(store, [id])):
        return None
    stored, pair = found[0], found[0].pair
    ids = await index.conversation(stored.conversation) if stored.conversation else []
    ids = ids if id in ids else [id]
    start = max(0, ids.index(id) - MAX_EXCHANGES // 2)
    shown = await stored_comparisons(store, ids[start : start + MAX_EXCHANGES])
    return Example(
        id,
        f"Shadow traffic: {pair.candidate} against {pair.primary}",
        [*map(Exchange.of, shown)],
        pair.id,
        conversation=stored.conversation,
        left_out=len(ids) - len(shown),
    )
