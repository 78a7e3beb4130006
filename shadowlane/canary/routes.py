"""The staged rollout, and the outcomes that it is judged on."""

from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field, model_validator

from shadow_core.record import Json
from shadowlane.canary import _control as control
from shadowlane.canary.ingest import add_outcome
from shadowlane.canary.status import canary_status
from shadowlane.canary.store import MAX_TRANSITIONS
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import Signed

router = APIRouter(prefix="/v1")


class Forceable(Signed):
    force: bool = False


_UNSIGNED = Forceable(by="", note="")


class Outcome(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    name: str = Field(max_length=64)
    value: float  # true and false are 1 and 0
    run: str | None = Field(None, min_length=1, max_length=128)
    conversation: str | None = Field(None, min_length=1, max_length=65536)

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if (self.run is None) == (self.conversation is None):
            raise ValueError("give either run or conversation")
        return self


@router.get("/canary")
async def status(
    store: HubStore, transitions: Annotated[int, Query(ge=0, le=MAX_TRANSITIONS)] = 50
) -> dict[str, Json]:
    """The latest rollout, what its stage waits for, and the latest transitions."""
    return (await canary_status(store, transitions)).to_dict()


@router.post("/canary/start")
async def start(store: HubStore, signed: Forceable = _UNSIGNED) -> dict[str, Json]:
    """Refused without a pass for the canary's very build, or after its rollback, unless forced."""
    await control.start(store, signed.by, signed.note, signed.force)
    return await status(store)


@router.post("/canary/pause")
async def pause(store: HubStore, signed: Signed = _UNSIGNED) -> dict[str, Json]:
    """Hold the stage. The canary keeps its share, and can still be rolled back."""
    await control.pause(store, signed.by, signed.note)
    return await status(store)


@router.post("/canary/resume")
async def resume(store: HubStore, signed: Signed = _UNSIGNED) -> dict[str, Json]:
    await control.resume(store, signed.by, signed.note)
    return await status(store)


@router.post("/canary/approve")
async def approve(store: HubStore, signed: Signed = _UNSIGNED) -> dict[str, Json]:
    """Leave a stage that has had its time and traffic, and waits for a person."""
    await control.approve(store, signed.by, signed.note)
    return await status(store)


@router.post("/canary/rollback")
async def rollback(store: HubStore, signed: Forceable = _UNSIGNED) -> dict[str, Json]:
    """Send everyone to the primary. Refused once that runs the new version, unless forced."""
    await control.roll_back(store, signed.by, signed.note, signed.force)
    return await status(store)


@router.post("/outcomes", status_code=202)
async def outcomes(outcome: Outcome, store: HubStore) -> dict[str, str]:
    """How a run or conversation turned out. `result` is counted, duplicate or not_judged."""
    return {"result": await add_outcome(store, **dict(outcome))}
