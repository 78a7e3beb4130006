"""The audit log of the shadows' intended effects, and of the canary's real ones, also as CSV."""

import csv
import io
import json
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from functools import partial

from shadow_store.canary_effects import CanaryEffect, CanaryEffects
from shadow_store.stored import Effect
from shadowlane.config import Store
from shadowlane.console._words import moment

CSV_COLUMNS = (
    *("time", "comparison", "pair", "side", "version", "order"),
    *("tool", "arguments", "result", "source", "impact", "outcome"),
)
CANARY_COLUMNS = (*CSV_COLUMNS, "rollout", "stage", "conversation")

# The log is ordered by Redis's clock, and an effect's time is a gateway's.
_CLOCK_SKEW = 3600
# A spreadsheet runs a cell that starts like a formula. Some locales split cells at `;` as well,
# quoted or not, and then a line break inside quotes starts a cell too.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[ "]{0,100}[=+\-@＝＋－＠])|^(?=\s)""")
# It would also turn a version such as 1.10, or an id such as 12e345, into a number or a date.
_FIGURE = re.compile(r"[\d.][\d.,:/ -]*(e[+-]?\d+)?|true|false", re.IGNORECASE)


@dataclass(frozen=True)
class EffectFilter:
    tool: str | None = None
    side: str | None = None
    pair: str | None = None
    since: float | None = None
    until: float | None = None
    before: str | None = None  # a place in the log, from which an older page goes on
    rollout: str | None = None

    def admits(self, effect: Effect) -> bool:
        return (
            self.tool in (None, effect.tool)
            and self.side in (None, effect.side)
            and self.rollout in (None, getattr(effect, "rollout", ""))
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
    log = CanaryEffects(store.link).latest if wanted.side == "canary" else partial(_shadows, store)
    async for place, effect in log(since, wanted.before):
        if wanted.admits(effect):
            found += 1
            if found > offset:
                yield place, effect
            if found - offset == limit:
                return


async def _shadows(
    store: Store, since: float | None, before: str | None
) -> AsyncIterator[tuple[str, Effect]]:
    async for place, record in store.comparisons.effects(since, before):
        yield place, Effect.from_json(record)


async def gaps(store: Store, wanted: EffectFilter) -> list[str]:
    """How the canary's kept writes may fall short of those that it made."""
    if wanted.side != "canary":
        return []
    kept = CanaryEffects(store.link)
    rollouts = [wanted.rollout] if wanted.rollout else await kept.rollouts()
    return [f"rollout {id}, {gap}" for id in rollouts for gap in (await kept.tally(id)).gaps()]


def csv_row(effect: Effect) -> str:
    values = (json.dumps(value, ensure_ascii=False) for value in (effect.arguments, effect.result))
    names = effect.comparison, effect.pair, effect.side, effect.version
    cells = [moment(effect.at, "%Y-%m-%dT%H:%M:%SZ"), *map(_as_text, names), str(effect.order)]
    cells += [_as_text(effect.tool), *values, effect.source]
    cells += [_as_text(effect.impact or ""), effect.outcome]
    if isinstance(effect, CanaryEffect):
        cells += [_as_text(effect.rollout), effect.stage, _as_text(effect.conversation)]
    return csv_line(cells)


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FIGURE.fullmatch(cell) else cell


def csv_line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(_FORMULA.sub(r"\1'", cell) for cell in cells)
    return line.getvalue()
