"""The console's forms. Each does what its route under /v1 does, and returns to a page."""

from typing import Literal

from fastapi import HTTPException, Request
from fastapi.responses import Response

from shadow_worker import _canary_control
from shadow_worker._canary_status import canary_status
from shadowlane._console._web import form, page_router, redirect
from shadowlane._hub._context import HubStore
from shadowlane._hub._routes._verdict import Review, Signed, set_accepted

router = page_router()

_CANARY = {
    "pause": _canary_control.pause,
    "resume": _canary_control.resume,
    "approve": _canary_control.approve,
    "rollback": _canary_control.roll_back,
}


async def _signed_form(request: Request) -> dict[str, str]:
    return {"by": "console"} | await form(request)


@router.post("/findings/{action}")
async def review(request: Request, store: HubStore, action: Literal["accept", "undo"]) -> Response:
    fields = await _signed_form(request)
    await set_accepted(store, Review.model_validate(fields), action == "accept")
    return redirect(fields.get("back", "/findings"))


@router.post("/operations/{action}")
async def switch(
    request: Request, store: HubStore, action: Literal["pause", "resume", "reset"]
) -> Response:
    signed = Signed.model_validate(await _signed_form(request))
    if action == "reset":
        await store.status.reset(signed.by, signed.note)
    else:
        await store.status.set_paused(action == "pause", signed.by, signed.note)
    return redirect("/operations")


@router.post("/canary/{action}")
async def steer(
    request: Request, store: HubStore, action: Literal["pause", "resume", "approve", "rollback"]
) -> Response:
    fields = await _signed_form(request)
    signed = Signed.model_validate(fields)
    if action == "approve":
        # An open form holds a page still, and the rollout may have reached another stage since.
        rollout = (await canary_status(store, 0)).rollout
        if rollout and fields.get("stage") != f"{rollout.id}:{rollout.stage}":
            raise HTTPException(409, "the rollout has moved on since that page was shown")
    await _CANARY[action](store, signed.by, signed.note)
    return redirect("/canary")
