from collections import Counter
from typing import get_args

from shadowlane.alerts.records import Kind
from shadowlane.alerts.store import Alerts
from shadowlane.config import Store
from shadowlane.hub.families import Families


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
