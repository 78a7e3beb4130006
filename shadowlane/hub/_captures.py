import time

from fastapi import APIRouter, HTTPException, Request
from pydantic import FiniteFloat, JsonValue

from shadow_core.errors import RecordError
from shadow_core.mirroring import CAPTURES_PATH, CaptureBatch, MirrorRules
from shadow_store.skips import SKIP_REASONS
from shadowlane.hub._runs import MAX_ID
from shadowlane.hub.context import HubStore

router = APIRouter()

_MAX_COUNT = 10**12  # Lua counts in doubles
_CLOCKS_AGREE_SECONDS = 10  # the time that a batch may have been on its way
_SCHEMA = {
    "type": "object",
    "required": ["sender", "sequence"],
    "properties": {
        "sender": {"type": "string", "maxLength": MAX_ID},
        "sequence": {"type": "integer", "minimum": 0, "maximum": _MAX_COUNT},
    },
}
_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": _SCHEMA}}}}


@router.post(CAPTURES_PATH, status_code=202, openapi_extra=_BODY)
async def post_captures(
    request: Request, store: HubStore, now: FiniteFloat | None = None
) -> dict[str, JsonValue]:
    """Where an agent that mirrors by itself sends captures. `now` is the time by its clock."""
    if store.config.kind != "agent":
        raise HTTPException(409, "`kind: model` takes its traffic from the gateway only")
    behind = 0.0 if now is None else time.time() - now
    batch = CaptureBatch.from_json(await request.body())
    _check(batch)
    if abs(behind) > _CLOCKS_AGREE_SECONDS:
        for capture in batch.captures:
            capture.at += behind
    skipped: dict[str, int] = {}
    for reason, count in batch.skipped.items():
        reason = reason if reason in SKIP_REASONS else "mirror_error"  # it becomes a metric's label
        skipped[reason] = skipped.get(reason, 0) + count
    if batch.runs:  # first, so that a worker never has to wait for one
        await store.runs.put(batch.runs)
    if batch.captures or skipped:
        await store.backlog.publish(batch.sender, batch.sequence, batch.captures, skipped)
    if batch.agent:
        await store.runs.note_sender(batch.agent)
    mirror = store.config.mirror  # an agent is given a number, since workers do the pacing
    return MirrorRules(mirror.model_dump(mode="json") | {"sample": mirror.share}).to_dict()


def _check(batch: CaptureBatch) -> None:
    ids = [capture.id for capture in batch.captures]
    if any(len(name) > MAX_ID for name in (batch.sender, *ids)):
        raise RecordError(f"a sender's name or a capture's id is longer than {MAX_ID} characters")
    if ids != [run.id for run in batch.runs]:
        raise RecordError("`runs` must have one run for each capture, with its id and in its order")
    if not all(0 <= count <= _MAX_COUNT for count in (batch.sequence, *batch.skipped.values())):
        raise RecordError(f"`sequence` and the counts in `skipped` must be from 0 to {_MAX_COUNT}")
