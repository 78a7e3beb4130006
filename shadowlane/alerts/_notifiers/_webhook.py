"""A generic webhook, signed as Standard Webhooks specifies."""

import base64
import hmac
import time

from shadow_core.record import Json
from shadowlane.alerts._message import Message, Post, encoded, iso_time
from shadowlane.alerts.config import Receiver
from shadowlane.alerts.records import Firing

_FORMAT = 1


def posts(receiver: Receiver, message: Message) -> list[Post]:
    delivery = message.delivery
    alerts = [_alert(message, firing, resolved) for firing, resolved in message.alerts]
    body = encoded(
        {
            "type": "shadowlane.alerts",
            "timestamp": iso_time(delivery.at),
            "data": {"format": _FORMAT, "agent": message.agent, "alerts": alerts},
        }
    )
    # The id stays through retries, for the receiver to drop repeats by. The time is the attempt's.
    now = str(int(time.time()))
    signature = hmac.digest(receiver.signing_key, f"{delivery.id}.{now}.".encode() + body, "sha256")
    headers = {
        "webhook-id": delivery.id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    return [Post(receiver.url.get_secret_value(), body, headers)]


def _alert(message: Message, firing: Firing, resolved: bool) -> Json:
    alert = firing.alert
    return {
        "id": firing.id,
        "status": "resolved" if resolved else "firing",
        "kind": alert.kind,
        "severity": alert.severity,
        "title": alert.title,
        "detail": alert.detail,
        "facts": alert.facts,
        "url": message.url(alert.link),
        "started_at": iso_time(firing.since),
        "resolved_at": iso_time(message.delivery.at) if resolved else None,
    }
