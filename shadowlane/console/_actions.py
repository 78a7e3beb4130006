"""The console's forms. Each does what its route under /v1 does, and returns to a page."""

from typing import Literal

from fastapi import Request
from fastapi.responses import Response

from shadowlane.console.web import page_router, redirect, signed_form
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import Review, Signed, set_accepted

router = page_router()


@router.post("/findings/{action}")
async def review(request: Request, store: HubStore, action: Literal["accept", "undo"]) -> Response:
    fields = await signed_form(request)
    await set_accepted(store, Review.model_validate(fields), action == "accept")
    return redirect(fields.get("back", "/findings"))


@router.post("/operations/{action}")
async def switch(
    request: Request, store: HubStore, action: Literal["pause", "resume", "reset"]
) -> Response:
    signed = Signed.model_validate(await signed_form(request))
    if action == "reset":
        await store.status.reset(signed.by, signed.note)
    else:
        await store.status.set_paused(action == "pause", signed.by, signed.note)
    return redirect("/operations")
