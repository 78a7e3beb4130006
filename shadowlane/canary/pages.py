"""The rollout's page in the console, and its notice on the overview."""

from typing import Literal

from fastapi import Request
from fastapi.responses import Response

from shadowlane.canary import _control
from shadowlane.canary._examples import DIGEST
from shadowlane.canary.status import canary_status
from shadowlane.config import Store
from shadowlane.console.web import (
    NavigationLink,
    Panel,
    offered_for,
    page,
    page_router,
    redirect,
    signed_form,
)
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import Signed
from shadowlane.verdict.live import Assessment

router = page_router()
NAVIGATION = [NavigationLink("/canary", "Canary")]


@router.get("/canary")
async def canary(request: Request, store: HubStore) -> Response:
    return await page(request, "canary", canary=await canary_status(store), digests=DIGEST)


@router.post("/canary/{action}")
async def steer(
    request: Request, store: HubStore, action: Literal["pause", "resume", "approve", "rollback"]
) -> Response:
    fields = await signed_form(request)
    signed = Signed.model_validate(fields)
    if action == "approve":
        await _control.approve(store, signed.by, signed.note, fields.get("stage", ""))
    elif action == "rollback":
        await _control.roll_back(
            store, signed.by, signed.note, "force" in fields, offered_for(fields)
        )
    else:
        act = _control.pause if action == "pause" else _control.resume
        await act(store, signed.by, signed.note, offered_for(fields))
    return redirect("/canary")


async def panels(store: Store, name: str, assessment: Assessment | None) -> list[Panel]:
    if name != "overview":
        return []
    values = {"canary": await canary_status(store, 0), "digests": DIGEST}
    return [Panel("notices", "canary_notice.html", values)]
