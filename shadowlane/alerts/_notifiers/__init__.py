"""One module per service. A notifier only builds requests, so it has no I/O."""

from shadowlane.alerts._message import Notifier
from shadowlane.alerts._notifiers import _alertmanager, _feishu, _pagerduty, _slack, _webhook
from shadowlane.alerts.config import ReceiverType

NOTIFIERS: dict[ReceiverType, Notifier] = {
    "alertmanager": Notifier(_alertmanager.posts, resend_seconds=_alertmanager.RESEND_SECONDS),
    "feishu": Notifier(_feishu.posts, refusal=_feishu.refusal),
    "pagerduty": Notifier(_pagerduty.posts),
    "slack": Notifier(_slack.posts),
    "webhook": Notifier(_webhook.posts),
}
