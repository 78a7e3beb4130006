import time

from shadowlane.alerts.records import Alert, Severity
from shadowlane.canary._judging import alarming, as_in, describe
from shadowlane.canary.records import Progress, Rollout
from shadowlane.canary.status import CanaryStatus, canary_status
from shadowlane.config import Store

NAME = "canary"

# A rollback stays the rollout's status until the next one starts, which may be never.
_ROLLBACK_FIRES_SECONDS = 86400
_RECENT_TRANSITIONS = 20


async def firing(store: Store) -> list[Alert]:
    status = await canary_status(store, _RECENT_TRANSITIONS)
    if (rollout := status.rollout) is None:
        return []
    alerts = []
    for step in status.transitions:
        # One that a new rollout followed at once is reported all the same.
        lasts = _ROLLBACK_FIRES_SECONDS if step.rollout == rollout.id else 3 * _period(store)
        if step.action == "rollback" and time.time() - step.at < lasts:
            title = f"The canary of {step.version} was rolled back"
            if step.rollout == rollout.id and status.problem:
                title = status.summary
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
    if status.problem and not _is_settled(status, store):
        facts = {"version": rollout.version, "stage": rollout.current.name}
        # One missed handshake wakes nobody.
        after = 2 * store.config.canary.step_every if store.config.canary else 0
        severity: Severity = "critical" if store.config.canary else "warning"
        title, detail = status.summary, status.problem
        alerts.append(
            Alert("canary_problem", rollout.id, title, severity, detail, "/canary", facts, after)
        )
    if rollout.is_under_way and status.progress:
        alerts += _suspect_writes(rollout, status.progress)
    can_go_on = store.config.canary and not (status.progress and status.progress.problem)
    if rollout.status == "awaiting_approval" and can_go_on:
        key, title = f"{rollout.id}:{rollout.stage}", f"{rollout.version} awaits approval"
        detail = f"{rollout.reason}. Run `shadowlane canary approve` to go on."
        facts = {"version": rollout.version, "stage": rollout.current.name}
        alerts.append(Alert("canary_approval", key, title, "info", detail, "/canary", facts))
    return alerts


def _suspect_writes(rollout: Rollout, progress: Progress) -> list[Alert]:
    """A slight harm takes many real writes to prove, and a person may know at once."""
    if not (checks := alarming(progress.checks)):
        return []
    detail = "; ".join(describe(check) + as_in(check.examples) for check in checks[:3])
    detail += ". Its writes are real: if these are wrong, run `shadowlane canary rollback`."
    title = f"The canary of {rollout.version} may be making wrong writes"
    facts = {"version": rollout.version, "stage": checks[0].stage, "check": checks[0].name}
    return [Alert("canary_suspect", rollout.id, title, "warning", detail, "/canary", facts)]


def _is_settled(status: CanaryStatus, store: Store) -> bool:
    """Removing the canary, or shipping a version all the same, may be meant, and so may last."""
    if status.rollout and store.config.canary and not status.rollout.is_over:
        return False
    since = status.progress and (status.progress.handover_since or status.progress.at)
    return time.time() - (since or 0) > _ROLLBACK_FIRES_SECONDS


def _period(store: Store) -> float:
    return max(1.0, store.config.alerts.every)
