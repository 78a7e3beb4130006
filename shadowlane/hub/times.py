"""A time, as a person types it into a filter."""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import Query

from shadow_core.config.values import parse_duration
from shadow_core.errors import ShadowlaneError

Time = Annotated[str, Query(description="Unix seconds, ISO 8601 in UTC, or an age such as 2h.")]

_UNIT = re.compile(r"(?<![a-z])(?:sec(?:ond)?|min(?:ute)?|hour|hr|day|week)s?")
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class UnreadableTime(ShadowlaneError):
    pass


def parse_time(name: str, text: str) -> float | None:
    """Unix seconds, ISO 8601 (UTC unless it says otherwise), or a duration before now."""
    text = text.strip()
    if not text:
        return None
    # A date comes first, since 20261225 is also a number.
    for read in (_iso, float, _ago, _named):
        try:
            at: float = read(text)
        except (ValueError, OverflowError):
            continue
        if abs(at) < _LATEST:
            return at
    raise UnreadableTime(
        f"{name}: {text[:80]!r} is not a time: write it like 2026-12-24T09:30, as Unix seconds, "
        "or as an age such as 2h"
    )


def _ago(text: str) -> float:
    short = _UNIT.sub(lambda found: found[0][0], text.lower().removesuffix("ago"))
    weeks = re.sub(r"(\d+)\s*w", lambda found: f"{7 * int(found[1])}d", short)
    return time.time() - float(parse_duration(weeks))


def _named(text: str) -> float:
    """`now`, `today`, `yesterday`, `yesterday 09:30`, or `09:30` of today."""
    now = datetime.now(UTC)
    if text.lower() == "now":
        return now.timestamp()
    if not (found := re.fullmatch(r"(?:today|(yesterday))? *(\d\d?:\d\d)?", text.lower())):
        raise ValueError("no name of a day")
    day = now.date() - timedelta(days=bool(found[1]))
    return _iso(f"{day}T{(found[2] or '0:00').zfill(5)}")


def _iso(text: str) -> float:
    if text.isdecimal() and len(text) != len("20261225"):
        raise ValueError("a number of seconds")
    # A `+` that was not escaped in a URL arrives as a space.
    at = datetime.fromisoformat(
        re.sub(r"(?<=:\d\d) (?=\d\d:?\d\d$)", "+", text).removesuffix(" UTC")
    )
    return (at if at.tzinfo else at.replace(tzinfo=UTC)).timestamp()
