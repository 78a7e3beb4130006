"""Alertmanager's API v2, which knows an alert by its labels and forgets it at `endsAt`."""

import time
from urllib.parse import urlsplit

from shadow_core.record import Json
from shadowlane.alerts._message import Message, Post, encoded, iso_time
from shadowlane.alerts.config import Receiver
from shadowlane.alerts.records import Firing

RESEND_SECONDS = 60
# Longer than the longest alerts.group_interval, and than a restart of the jobs.
_VALID_SECONDS = 1200
_PATH = "/api/v2/alerts"


def posts(receiver: Receiver, message: Message) -> list[Post]:
    url = urlsplit(receiver.url.get_secret_value())
    url = url._replace(path=url.path.rstrip("/").removesuffix(_PATH) + _PATH)
    alerts = [_alert(receiver, message, firing, resolved) for firing, resolved in message.alerts]
    return [Post(url.geturl(), encoded(alerts))]


def _alert(receiver: Receiver, message: Message, firing: Firing, resolved: bool) -> Json:
    alert = firing.alert
    ends = message.delivery.at if resolved else time.time() + _VALID_SECONDS
    own = {
        "alertname": "Shadowlane" + alert.kind.title().replace("_", ""),
        "agent": message.agent,
        "severity": alert.severity,
        "alert_id": firing.id,
    }
    return {
        "labels": receiver.labels | own,
        # Counts change while an alert fires, so facts cannot be labels.
        "annotations": alert.facts | {"summary": alert.title, "description": alert.detail},
        # Runners' clocks may differ, and an alert that ends before it starts is refused.
        "startsAt": iso_time(min(firing.since, ends)),
        "endsAt": iso_time(ends),
        "generatorURL": message.url(alert.link),
    }
