"""The audit log of intended effects: filtered, and written as CSV."""

import csv
import io
import json
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from shadow_store.stored import Effect
from shadowlane.config import Store
from shadowlane.console._words import moment

CSV_COLUMNS = (
    *("time", "comparison", "pair", "side", "version", "order"),
    *("tool", "arguments", "result", "source", "impact", "outcome"),
)

# The log is ordered by Redis's clock, and an effect's time is a gateway's.
_CLOCK_SKEW = 3600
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
    before: str | None = None  # a place in the log, from which an older page goes on

    def admits(self, effect: Effect) -> bool:
        return (
            self.tool in (None, effect.tool)
            and self.side in (None, effect.side)
            and self.pair in (None, effect.pair)
            and (self.since is None or effect.at >= self.since)
            and (self.until is None or effect.at < self.until)
        )


async def matching(
    store: Store, wanted: EffectFilter, offset: int = 0, limit: int | None = None
) -> AsyncIterator[tuple[str, Effect]]:
    """Each with its place in the log, the latest first."""
    found = 0
    since = wanted.since and wanted.since - _CLOCK_SKEW
    async for place, record in store.comparisons.effects(since, wanted.before):
        if wanted.admits(effect := Effect.from_json(record)):
            found += 1
            if found > offset:
                yield place, effect
            if found - offset == limit:
                return


def csv_row(effect: Effect) -> str:
    values = (json.dumps(value, ensure_ascii=False) for value in (effect.arguments, effect.result))
    return csv_line(
        (
            *(moment(effect.at, "%Y-%m-%dT%H:%M:%SZ"), effect.comparison, effect.pair, effect.side),
            *(effect.version, str(effect.order), effect.tool, *values, effect.source),
            *(effect.impact or "", effect.outcome),
        )
    )


def csv_line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(_FORMULA.sub(r"\1'", cell) for cell in cells)
    return line.getvalue()
