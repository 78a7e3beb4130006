import time

from shadowlane.alerts.records import Alert
from shadowlane.canary.store import Canary
from shadowlane.config import Store

NAME = "canary"

# A rollback stays the rollout's status until the next one starts, which may be never.
_ROLLBACK_FIRES_SECONDS = 86400
_RECENT_TRANSITIONS = 20


async def firing(store: Store) -> list[Alert]:
    canary = Canary(store.link)
    if store.config.canary is None or (rollout := await canary.rollout()) is None:
        return []
    alerts = []
    for step in await canary.transitions(_RECENT_TRANSITIONS):
        # One that a new rollout followed at once is reported all the same.
        lasts = _ROLLBACK_FIRES_SECONDS if step.rollout == rollout.id else 3 * _period(store)
        if step.action == "rollback" and time.time() - step.at < lasts:
            title = f"The canary of {step.version} was rolled back"
            facts = {"version": step.version, "stage": step.stage, "by": step.by}
            alerts.append(
                Alert(
                    "canary_rollback",
                    step.rollout,
                    title,
                    "critical",
                    step.reason,
                    "/canary",
                    facts,
                )
            )
    if rollout.status == "awaiting_approval":
        key, title = f"{rollout.id}:{rollout.stage}", f"{rollout.version} awaits approval"
        detail = "The canary has passed this stage. Run `shadowlane canary approve` to go on."
        facts = {"version": rollout.version, "stage": rollout.current.name}
        alerts.append(Alert("canary_approval", key, title, "info", detail, "/canary", facts))
    return alerts


def _period(store: Store) -> float:
    return max(1.0, store.config.alerts.every)
