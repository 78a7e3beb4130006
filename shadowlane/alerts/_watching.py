"""Polls the conditions, and keeps the set of alerts that are firing."""

import time
import unicodedata
from collections import defaultdict
from dataclasses import replace

import structlog

from shadow_core.redact import Redactor
from shadow_store import StoreError
from shadow_store.stored import redactor_of
from shadowlane.alerts.records import SEVERITIES, Alert, Firing, Watched
from shadowlane.alerts.store import Alerts
from shadowlane.config import Config, Store
from shadowlane.features import parts

log = structlog.get_logger()

_MAX_TITLE, _MAX_DETAIL, _MAX_FACT, _MAX_FACTS = 200, 600, 120, 8
_THE_REST = "(more)"

# By condition. None stands for one that could not be evaluated.
Found = dict[str, list[Alert] | None]


async def watch(store: Store) -> list[Firing]:
    """Look once, and return what is firing."""
    now, found = time.time(), await _evaluate(store)

    def change(watched: Watched) -> tuple[list[Firing], list[Firing]]:
        before = watched.firing
        if now > watched.at:  # or else another runner has looked since
            update(watched, found, store.config, now)
        return before, watched.firing

    before, after = await Alerts(store.link).change_watched(change)
    for event, these, those in (("alert_fired", after, before), ("alert_resolved", before, after)):
        known = {each.id for each in those}
        for each in (each for each in these if each.id not in known):
            log.info(event, alert=each.id, kind=each.alert.kind, title=each.alert.title)
            if event == "alert_fired" and each.alert.key == _THE_REST:
                await store.status.add_total("limit|max_per_kind")
    return after


async def _evaluate(store: Store) -> Found:
    found: Found = {}
    conditions = [part.alerts for part in parts(lambda feature: feature.jobs()) if part.alerts]
    for condition in conditions:
        name = condition.NAME
        try:
            found[name] = await condition.firing(store)
        except StoreError:
            raise
        except Exception:  # one unreadable record must not silence the other conditions
            log.exception("alert_condition_failed", condition=name)
            found[name] = None
    return found


def update(watched: Watched, found: Found, config: Config, now: float) -> None:
    redactor, earlier = redactor_of(config), watched.alerts
    watched.at, watched.alerts = now, {}
    for condition, alerts in found.items():
        for alert in _capped(alerts or [], earlier, config):
            name, clean = alert.id(config.name), _cleaned(alert, redactor)
            each = earlier.get(name) or Firing(name, clean, now, condition, pending=True)
            each.alert, each.ended = clean, None
            each.pending = each.pending and now - each.since < alert.after
            watched.alerts[name] = each
    for name, each in earlier.items():
        if name in watched.alerts:
            continue
        if found.get(each.condition, []) is None:  # unknown is not resolved
            watched.alerts[name] = each
        elif not each.pending:
            each.ended = each.ended or now
            if now - each.ended < config.alerts.resolve_after:
                watched.alerts[name] = each


def _capped(alerts: list[Alert], earlier: dict[str, Firing], config: Config) -> list[Alert]:
    """At most `max_per_kind` of a kind, and one that stands for the rest."""
    by_kind: dict[str, list[Alert]] = defaultdict(list)
    # Those that fire already keep their places, so that a change of ranking sends nothing.
    for alert in sorted(alerts, key=lambda a: (a.id(config.name) not in earlier, -_gravity(a))):
        by_kind[alert.kind].append(alert)
    kept, most = [], config.alerts.max_per_kind
    for kind, alike in by_kind.items():
        kept += alike[:most]
        if rest := sorted(alike[most:], key=_gravity, reverse=True):
            title = f"{len(rest):,} more {kind} alerts, past alerts.max_per_kind"
            detail = "; ".join(alert.title for alert in rest[:most])
            kept.append(replace(rest[0], key=_THE_REST, title=title, detail=detail, facts={}))
    return kept


def _gravity(alert: Alert) -> int:
    return SEVERITIES.index(alert.severity)


def _cleaned(alert: Alert, redactor: Redactor) -> Alert:
    facts = list(alert.facts.items())[:_MAX_FACTS]
    return replace(
        alert,
        key=one_line(redactor.text(alert.key), _MAX_TITLE),
        title=one_line(redactor.text(alert.title), _MAX_TITLE),
        detail=one_line(redactor.text(alert.detail), _MAX_DETAIL),
        facts={name: one_line(redactor.text(str(value)), _MAX_FACT) for name, value in facts},
    )


def one_line(text: str, most: int) -> str:
    """Without line breaks, escape codes or marks that turn the direction of text."""
    plain = "".join(" " if unicodedata.category(each)[0] == "C" else each for each in text)
    plain = " ".join(plain.split())
    return plain if len(plain) <= most else plain[: most - 1] + "…"
