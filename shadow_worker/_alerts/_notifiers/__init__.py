"""One module per service. A notifier only builds requests, so it has no I/O."""

from shadow_core._config._alerts import ReceiverType
from shadow_worker._alerts._message import Notifier
from shadow_worker._alerts._notifiers import _alertmanager, _feishu, _pagerduty, _slack, _webhook

NOTIFIERS: dict[ReceiverType, Notifier] = {
    "alertmanager": Notifier(_alertmanager.posts, resend_seconds=_alertmanager.RESEND_SECONDS),
    "feishu": Notifier(_feishu.posts, refusal=_feishu.refusal),
    "pagerduty": Notifier(_pagerduty.posts),
    "slack": Notifier(_slack.posts),
    "webhook": Notifier(_webhook.posts),
}
