"""PagerDuty's Events API v2: one event per alert, which its `dedup_key` makes safe to repeat."""

from shadow_core.record import Json
from shadowlane.alerts._message import Message, Post, encoded, iso_time
from shadowlane.alerts.config import Receiver
from shadowlane.alerts.records import Firing


def posts(receiver: Receiver, message: Message) -> list[Post]:
    url, key = receiver.url.get_secret_value(), receiver.routing_key.get_secret_value()
    return [
        Post(
            url,
            encoded(
                {"routing_key": key, "dedup_key": f"shadowlane-{firing.id}"}
                | ({"event_action": "resolve"} if resolved else _trigger(message, firing))
            ),
        )
        for firing, resolved in message.alerts
    ]


def _trigger(message: Message, firing: Firing) -> dict[str, Json]:
    alert = firing.alert
    return {
        "event_action": "trigger",
        "payload": {
            "summary": f"{message.agent}: {alert.title}",
            "severity": alert.severity,
            "source": message.agent,
            "class": alert.kind,
            "timestamp": iso_time(firing.since),
            "custom_details": alert.facts | {"detail": alert.detail},
        },
        "client": "Shadowlane",
        "client_url": message.url(),
        "links": [{"href": message.url(alert.link), "text": "Open in the console"}],
    }
