"""The console's forms. Each does what its route under /v1 does, and returns to a page."""

from typing import Literal

from fastapi import HTTPException, Request
from fastapi.responses import Response

from diffing import read_accepts
from shadowlane.console.web import offered_for, page_router, redirect, signed_form
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import Review, Signed, assess_known, set_accepted

router = page_router()


@router.post("/findings/{action}")
async def review(request: Request, store: HubStore, action: Literal["accept", "undo"]) -> Response:
    fields = await signed_form(request)
    sent = Review.model_validate(fields)
    # An accept's key ends in what it was shown to cover.
    seen = offered_for(fields) if action == "undo" else ""
    await set_accepted(store, sent, action == "accept", seen)
    (key,) = read_accepts([sent.key])
    first = (await assess_known(store, sent.pair)).evidence.accepted.get(key)
    if action == "accept" and first and (first.by, first.note) != (sent.by, sent.note):
        raise HTTPException(
            409,
            f"{first.by or 'someone'} had already accepted this finding, and their note stays. "
            "Yours is in the log of actions, under Operations",
        )
    return redirect(fields.get("back", "/findings"))


@router.post("/operations/{action}")
async def switch(
    request: Request, store: HubStore, action: Literal["pause", "resume", "reset"]
) -> Response:
    fields = await signed_form(request)
    signed, seen = Signed.model_validate(fields), offered_for(fields)
    if action == "reset":
        await store.status.reset(signed.by, signed.note, seen)
    else:
        await store.status.set_paused(action == "pause", signed.by, signed.note, seen)
    return redirect("/operations")
