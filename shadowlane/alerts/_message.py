"""A delivery in the terms that every notifier needs, and what a notifier makes of it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from shadow_core.config.values import split_listen
from shadow_core.record import Json
from shadowlane.alerts.config import Receiver
from shadowlane.alerts.records import Delivery, Firing
from shadowlane.config import Config


@dataclass
class Message:
    config: Config
    delivery: Delivery

    @property
    def agent(self) -> str:
        return self.config.name

    @property
    def alerts(self) -> list[tuple[Firing, bool]]:
        """Each alert with whether it is resolved, the firing ones first."""
        firing, resolved = self.delivery.firing, self.delivery.resolved
        return [(each, False) for each in firing] + [(each, True) for each in resolved]

    @property
    def headline(self) -> str:
        more = len(self.alerts) - 1
        return heading(*self.alerts[0]) + (f" (and {more} more)" if more else "")

    def url(self, path: str = "/") -> str:
        hub = self.config.hub
        host, port = split_listen(hub.listen)
        host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        return (hub.public_url or f"http://{host}:{port}").rstrip("/") + path


@dataclass
class Post:
    url: str
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Refusal:
    reason: str
    lasting: bool  # trying again would not help


@dataclass
class Notifier:
    posts: Callable[[Receiver, Message], list[Post]]
    # For a service that answers 200 to what it refuses.
    refusal: Callable[[bytes], Refusal | None] | None = None
    # For a service that forgets an alert unless it hears of it again.
    resend_seconds: float | None = None


def heading(firing: Firing, resolved: bool) -> str:
    alert = firing.alert
    if not resolved:
        return f"{alert.severity.capitalize()}: {alert.title}"
    # That a candidate no longer passes is no resolution.
    return f"{'No longer so' if alert.severity == 'info' else 'Resolved'}: {alert.title}"


def paragraph(firing: Firing, resolved: bool) -> str:
    facts = ", ".join(f"{name}: {value}" for name, value in firing.alert.facts.items())
    lines = [heading(firing, resolved), *(() if resolved else (firing.alert.detail, facts))]
    return "\n".join(filter(None, lines))


def iso_time(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def encoded(body: Json) -> bytes:
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
