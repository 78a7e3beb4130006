"""Decides what each receiver is told and when, and makes one attempt at telling it."""

import time
import uuid
from dataclasses import replace

import structlog

from shadowlane.alerts._message import Message
from shadowlane.alerts._notifiers import NOTIFIERS
from shadowlane.alerts._sending import MAX_ATTEMPT_SECONDS, DeliveryError, send
from shadowlane.alerts.config import AlertsConfig, Receiver
from shadowlane.alerts.records import SEVERITIES, Delivery, Failure, Firing, Mailbox
from shadowlane.alerts.store import Alerts, gravest_first
from shadowlane.config import Store

log = structlog.get_logger()

# A job that is this late was lost with its runner or its Redis, and is enqueued again.
LOST_AFTER_SECONDS = MAX_ATTEMPT_SECONDS + 20
_REST_AFTER_GIVING_UP_SECONDS = 300
_MAX_UNSURE = 100


def due(
    mailbox: Mailbox, firing: list[Firing], receiver: Receiver, config: AlertsConfig, now: float
) -> str | None:
    """The id of a delivery that needs a job, which this puts in the mailbox if it is new."""
    wanted = {each.id: each for each in firing if _wants(receiver, each)}
    _note_owed(mailbox, wanted)
    ends_rest = mailbox.rests and mailbox.owed.keys() - mailbox.unsure.keys()
    if now < mailbox.not_before and not ends_rest:
        return None
    if mailbox.delivery is None:
        wanted = mailbox.owed | wanted
        mailbox.owed, mailbox.rests = {}, False
        repeat = NOTIFIERS[receiver.type].resend_seconds or config.repeat
        repeating = repeat is not None and now - mailbox.repeated_at >= repeat
        news = [each for each in wanted.values() if repeating or each.id not in mailbox.told]
        heard = mailbox.unsure | mailbox.told
        ended = [each for each in heard.values() if each.id not in wanted]
        if not news and not ended:
            return None
        name = f"msg_{uuid.uuid4().hex}"
        mailbox.delivery = Delivery(name, now, gravest_first(news), gravest_first(ended))
    mailbox.not_before = now + LOST_AFTER_SECONDS
    return mailbox.delivery.id


def _note_owed(mailbox: Mailbox, wanted: dict[str, Firing]) -> None:
    known = set(mailbox.told)
    if delivery := mailbox.delivery:
        known -= {each.id for each in delivery.resolved}
        known |= {each.id for each in delivery.firing}
    for each in wanted.values():
        if each.alert.severity == "critical" and each.id not in known:
            mailbox.owed[each.id] = each


def _wants(receiver: Receiver, firing: Firing) -> bool:
    grave_enough = firing.alert.severity in SEVERITIES[SEVERITIES.index(receiver.min_severity) :]
    return grave_enough and (not receiver.kinds or firing.alert.kind in receiver.kinds)


async def attempt(store: Store, receiver: Receiver, delivery_id: str) -> None:
    """Raises DeliveryError if the delivery is to be tried again."""
    alerts, config, name = Alerts(store.link), store.config.alerts, receiver.name
    delivery = (await alerts.mailbox(name)).delivery
    if delivery is None or delivery.id != delivery_id:
        return  # another job for it has finished
    message = Message(store.config, delivery)
    try:
        await send(receiver, message)
    except DeliveryError as error:
        about = name, receiver.type, message.headline, str(error)
        latest = Failure(time.time(), *about, attempts=1, gave_up=error.lasting)
    else:
        now = time.time()
        await alerts.change_mailbox(name, lambda box: note_delivered(box, delivery, config, now))
        await alerts.count(name, "delivered")
        return
    failure = await alerts.change_mailbox(
        name, lambda box: _note_failed(box, delivery, config, latest)
    )
    if failure and failure.gave_up:
        log.error("alert_not_delivered", receiver=name, error=failure.error)
        await alerts.count(name, "given_up", failure)
    elif failure:
        await alerts.count(name, "retried")
        raise DeliveryError(f"receiver {name}: {failure.error}")


def note_delivered(mailbox: Mailbox, delivery: Delivery, config: AlertsConfig, now: float) -> None:
    if mailbox.delivery != delivery:
        return
    mailbox.told |= {each.id: each for each in delivery.firing}
    for each in delivery.resolved:
        mailbox.told.pop(each.id, None)
    for each in delivery.firing + delivery.resolved:
        mailbox.unsure.pop(each.id, None)
    if len(delivery.firing) == len(mailbox.told):
        mailbox.repeated_at = delivery.at
    mailbox.delivery = mailbox.failure = None
    mailbox.not_before = now + config.group_interval


def _note_failed(
    mailbox: Mailbox, delivery: Delivery, config: AlertsConfig, latest: Failure
) -> Failure | None:
    if mailbox.delivery != delivery:
        return None
    attempts = mailbox.failure.attempts + 1 if mailbox.failure else 1
    gave_up = latest.gave_up or attempts > len(config.backoff)
    failure = replace(latest, attempts=attempts, gave_up=gave_up)
    if gave_up:
        # Some of it may have arrived all the same, so these alerts are owed a resolution.
        unsure = mailbox.unsure | {each.id: each for each in delivery.firing}
        mailbox.unsure = dict(list(unsure.items())[-_MAX_UNSURE:])
        mailbox.delivery = mailbox.failure = None
        mailbox.not_before, mailbox.rests = failure.at + _REST_AFTER_GIVING_UP_SECONDS, True
    else:
        mailbox.failure = failure
        mailbox.not_before = failure.at + config.backoff[attempts - 1] + LOST_AFTER_SECONDS
    return failure
