import time
from functools import partial

from shadowlane.alerts._mailing import LOST_AFTER_SECONDS, attempt, due
from shadowlane.alerts._watching import watch
from shadowlane.alerts.store import Alerts
from shadowlane.config import Store
from shadowlane.jobs.define import job

# rq spends a retry on an error from Redis too, which is no attempt at the receiver. The mailbox
# counts the attempts and ends the job, so these are reached only after such errors.
_SPARE_RETRY_SECONDS = (1, 5, 15)


# Not on the deliveries' queue, where a receiver that hangs would hold it up.
@job("watch_alerts", "steps", timeout=30, every=lambda config: config.alerts.every)
async def watch_alerts(store: Store) -> None:
    config, firing = store.config.alerts, await watch(store)
    for receiver in config.receivers:
        plan = partial(due, firing=firing, receiver=receiver, config=config, now=time.time())
        if delivery := await Alerts(store.link).change_mailbox(receiver.name, plan):
            delays = [*config.backoff, *_SPARE_RETRY_SECONDS]
            await deliver_alerts.enqueue(store, delays, receiver=receiver.name, delivery=delivery)


@job("deliver_alerts", "alerts", timeout=LOST_AFTER_SECONDS - 10)
async def deliver_alerts(store: Store, receiver: str, delivery: str) -> None:
    """The payload only names the receiver, so that its URL and keys never reach Redis."""
    for each in store.config.alerts.receivers:
        if each.name == receiver:
            await attempt(store, each, delivery)
