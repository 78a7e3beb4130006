from fastapi import APIRouter

from shadow_core.record import Json
from shadowlane.alerts.store import MAX_FAILURES, Alerts
from shadowlane.hub.context import HubStore

router = APIRouter(prefix="/v1")

_SHOWN = ("kind", "severity", "title", "detail", "link", "facts")


@router.get("/alerts")
async def alerts(store: HubStore) -> dict[str, Json]:
    """What is firing, the gravest first, and the deliveries that failed, the latest first."""
    stored = Alerts(store.link)
    return {
        "watched_at": (await stored.watched()).at or None,
        "firing": [
            {"id": each.id, "since": each.since} | {key: getattr(each.alert, key) for key in _SHOWN}
            for each in await stored.firing()
        ],
        "failed": [failure.to_dict() for failure in await stored.failures(MAX_FAILURES)],
    }
