"""Flagger's webhooks. It takes any status up to 202 as yes, so every other answer is no."""

import structlog
from fastapi import APIRouter, HTTPException
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from shadow_core.tokens import matches, token
from shadowlane.config import Store
from shadowlane.hub.context import HubStore
from shadowlane.verdict.api import verdict

log = structlog.get_logger()

router = APIRouter(prefix="/v1/hooks/flagger")


class Hook(BaseModel):
    name: str = ""
    namespace: str = ""
    phase: str = ""
    checksum: str = ""
    metadata: dict[str, str] | None = None


@router.post("/decided", responses={409: {"description": "The verdict is wait."}})
async def decided(hook: Hook, store: HubStore) -> JSONResponse:
    """200 on `pass` or `fail`: Flagger asks its rollback hooks only after `confirm-rollout`."""
    return await _is(("pass", "fail"), hook, store)


@router.post("/promote", responses={409: {"description": "The verdict is not pass."}})
async def promote(hook: Hook, store: HubStore) -> JSONResponse:
    """200 only on `pass`. `metadata` holds `token`, and the version as `candidate`."""
    return await _is(("pass",), hook, store)


@router.post("/rollback", responses={409: {"description": "The verdict is not fail."}})
async def rollback(hook: Hook, store: HubStore) -> JSONResponse:
    """200 only on `fail`, since Flagger rolls back when this hook succeeds."""
    return await _is(("fail",), hook, store)


async def _is(wanted: tuple[str, ...], hook: Hook, store: Store) -> JSONResponse:
    metadata = hook.metadata or {}
    if (secret := token()) and not matches(metadata.get("token"), secret):
        raise HTTPException(401, "put SHADOWLANE_TOKEN in the webhook's metadata, as `token`")
    if metadata.get("candidate") == "":  # an unset template variable must not turn the guard off
        raise HTTPException(400, "metadata.candidate is empty: give the version, or leave it out")
    found = await verdict(store, metadata.get("candidate"))
    answer = {key: found[key] for key in ("verdict", "reason", "candidate")}
    is_yes = found["verdict"] in wanted
    if is_yes and wanted == ("fail",):  # Flagger keeps no rollback hook's answer
        log.warning("flagger_rollback", canary=hook.name[:200], **answer)
    return JSONResponse(answer, 200 if is_yes else 409)
