from collections import Counter
from typing import get_args

from shadow_core._alert import Kind
from shadow_core._store import Store
from shadow_core._store._alerts import Alerts
from shadowlane._metrics._families import Families


async def collect(store: Store, out: Families) -> None:
    alerts = Alerts(store.link)
    watched, attempts = await alerts.watched(), await alerts.attempts()
    help = "When the jobs last looked for alerts; 0 if they never have."
    out.gauge("alerts_watched_timestamp_seconds", help, watched.at)
    firing = Counter(each.alert.kind for each in watched.firing)
    for kind in get_args(Kind):
        out.gauge("alerts_firing", "Alerts that are firing.", firing[kind], kind=kind)
    for receiver in store.config.alerts.receivers:
        for outcome in ("delivered", "retried", "given_up"):
            count, help = attempts.get(f"{receiver.name}|{outcome}", 0), "Attempts to deliver."
            out.counter("alert_deliveries", help, count, receiver=receiver.name, outcome=outcome)
