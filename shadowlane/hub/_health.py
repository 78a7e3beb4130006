from fastapi import APIRouter
from fastapi.responses import Response
from prometheus_client import CONTENT_TYPE_LATEST

from shadowlane.hub._metrics import exposition
from shadowlane.hub.context import HubStore

router = APIRouter()


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(store: HubStore) -> dict[str, str]:
    """503 while Redis is unreachable."""
    await store.ping()
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
async def metrics(store: HubStore) -> Response:
    return Response(await exposition(store), media_type=CONTENT_TYPE_LATEST)
