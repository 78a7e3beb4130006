"""The audit log of intended effects: filtered, and written as CSV."""

import csv
import io
import json
import re
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from shadow_core.config.values import parse_duration
from shadow_core.errors import ShadowlaneError
from shadow_store.stored import Effect
from shadowlane.config import Store
from shadowlane.console._words import moment

CSV_COLUMNS = (
    *("time", "comparison", "pair", "side", "version", "order"),
    *("tool", "arguments", "result", "source", "impact"),
)

# The log is ordered by Redis's clock, and an effect's time is a gateway's.
_CLOCK_SKEW = 3600
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
# A spreadsheet runs a cell that starts like a formula. Some locales split cells at `;` as well,
# quoted or not, and then a line break inside quotes starts a cell too.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[ "]{0,100}[=+\-@＝＋－＠])|^(?=\s)""")


@dataclass(frozen=True)
class EffectFilter:
    tool: str | None = None
    side: str | None = None
    pair: str | None = None
    since: float | None = None
    until: float | None = None

    def admits(self, effect: Effect) -> bool:
        return (
            self.tool in (None, effect.tool)
            and self.side in (None, effect.side)
            and self.pair in (None, effect.pair)
            and (self.since is None or effect.at >= self.since)
            and (self.until is None or effect.at < self.until)
        )


def parse_time(name: str, text: str) -> float | None:
    """Unix seconds, ISO 8601 (UTC unless it says otherwise), or a duration before now."""
    text = text.strip()
    if not text:
        return None
    for read in (float, _iso, lambda text: time.time() - parse_duration(text)):
        try:
            at: float = read(text)
        except (ValueError, OverflowError):
            continue
        if abs(at) < _LATEST:
            return at
    raise ShadowlaneError(
        f"{name}: {text[:80]!r} is not a time: write it like 2026-12-24T09:30, as Unix seconds, "
        "or as an age such as 2h"
    )


def _iso(text: str) -> float:
    # A `+` that was not escaped in a URL arrives as a space.
    at = datetime.fromisoformat(re.sub(r"(?<=:\d\d) (?=\d\d:?\d\d$)", "+", text))
    return (at if at.tzinfo else at.replace(tzinfo=UTC)).timestamp()


async def matching(
    store: Store, wanted: EffectFilter, offset: int = 0, limit: int | None = None
) -> AsyncIterator[Effect]:
    """The latest first."""
    found = 0
    async for record in store.comparisons.effects(wanted.since and wanted.since - _CLOCK_SKEW):
        if wanted.admits(effect := Effect.from_json(record)):
            found += 1
            if found > offset:
                yield effect
            if found - offset == limit:
                return


def csv_row(effect: Effect) -> str:
    values = (json.dumps(value, ensure_ascii=False) for value in (effect.arguments, effect.result))
    return csv_line(
        (
            *(moment(effect.at, "%Y-%m-%dT%H:%M:%SZ"), effect.comparison, effect.pair, effect.side),
            *(effect.version, str(effect.order), effect.tool, *values, effect.source),
            effect.impact or "",
        )
    )


def csv_line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(_FORMULA.sub(r"\1'", cell) for cell in cells)
    return line.getvalue()
