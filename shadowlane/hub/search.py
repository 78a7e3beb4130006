"""Finds comparisons by conversation, text, tool, finding and time.

Each hub keeps its own index in a temporary SQLite file, built from the redacted comparisons in
Redis. So searching costs the workers and Redis nothing.
"""

import asyncio
import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from shadow_core.errors import ShadowlaneError
from shadow_core.traffic import conversation_digest
from shadowlane.config import Store
from shadowlane.hub.search_text import folded, key_in, terms_of, texts_of

T = TypeVar("T")

_BATCH = 100
_REFRESH_SECONDS = 15
_SHORTEST_DIGEST = 8  # characters; fewer would match one by chance
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA secure_delete = ON;
CREATE TABLE comparisons (pair, id, at, conversation, key, differs, tools, findings, text);
CREATE UNIQUE INDEX by_id ON comparisons (pair, id);
CREATE INDEX by_time ON comparisons (at, id, pair);
CREATE INDEX by_conversation ON comparisons (conversation, at, id, key);
"""
# A request that opens a conversation may lack the key that its later ones hold.
_KEYS = """
LEFT JOIN (SELECT conversation, max(key) AS shared_key FROM comparisons GROUP BY conversation)
USING (conversation)
"""
_HAS_EVERY_TERM = f"""NOT EXISTS (
  SELECT 1 FROM json_each(?) WHERE NOT (
    instr(text, value) OR instr(ifnull(shared_key, ''), value)
    OR (length(value) >= {_SHORTEST_DIGEST} AND instr(ifnull(conversation, ''), value))
  )
)"""


@dataclass(frozen=True)
class Search:
    conversation: str = ""  # the key that the client sent, or the digest that is stored
    q: str = ""  # words and quoted phrases, of which a comparison must hold all
    tool: str = ""
    finding: str = ""
    differing: bool = False
    since: float | None = None
    until: float | None = None
    before: str = ""  # where the page before ended; see `cursor`
    examples: Sequence[str] = ()  # of `finding`, since some show it only for the control

    @property
    def has_filter(self) -> bool:
        is_timed = self.since is not None or self.until is not None
        return is_timed or any((self.conversation, self.q, self.tool, self.finding))


def cursor(at: float, id: str) -> str:
    return f"{at!r}~{id}"


class ComparisonIndex:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1)
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._known: dict[str, set[str]] = {}  # ids, by pair
        self._updating = asyncio.Lock()

    @property
    def size(self) -> int:
        return sum(map(len, self._known.values()))

    async def find(
        self, pair: str | None, search: Search, limit: int, offset: int = 0
    ) -> list[str]:
        """Ids, the latest first. With no pair, those of every version."""
        await (self._update_all() if pair is None else self._update(pair))
        conditions = [*_conditions(search)]
        conditions.append(("1", []) if pair is None else ("pair = ?", [pair]))
        # Without statistics, SQLite would walk the whole pair for the sake of the order.
        index = "by_conversation" if search.conversation else "by_time"
        query = (
            f"SELECT id FROM comparisons INDEXED BY {index} {_KEYS if search.q else ''} "
            f"WHERE {' AND '.join(sql for sql, _ in conditions)} "
            "ORDER BY at DESC, id DESC LIMIT ? OFFSET ?"
        )
        values = [*(value for _, given in conditions for value in given), limit, offset]
        return await self._run(lambda: [id for (id,) in self._database.execute(query, values)])

    async def conversation(self, key: str, *, differing: bool = False) -> list[str]:
        """Ids, from its start to its end, whichever versions ran meanwhile."""
        return (await self.find(None, Search(key, differing=differing), limit=-1))[::-1]

    async def keep_current(self) -> None:
        """So that the first search of a day does not wait for a day's comparisons."""
        while True:
            with contextlib.suppress(ShadowlaneError):
                await self._update_all()
            await asyncio.sleep(_REFRESH_SECONDS)

    def close(self) -> None:
        self._thread.submit(self._database.close)
        self._thread.shutdown()

    async def _update_all(self) -> None:
        kept = [each.pair.id for each in await self._store.evidence.pairs()]
        for pair in dict.fromkeys([*kept, *self._known]):  # so that what is evicted goes too
            await self._update(pair)

    async def _update(self, pair: str) -> None:
        comparisons = self._store.comparisons
        async with self._updating:
            kept, known = await comparisons.all_ids(pair), self._known.setdefault(pair, set())
            if gone := known - kept:
                delete = "DELETE FROM comparisons WHERE pair = ? AND id = ?"
                await self._run(self._database.executemany, delete, [(pair, id) for id in gone])
                known -= gone
            new = sorted(kept - known)
            for start in range(0, len(new), _BATCH):
                ids = new[start : start + _BATCH]
                records, differing = (
                    await comparisons.get(ids),
                    await comparisons.differing(pair, ids),
                )
                await self._run(self._add, pair, records, differing)
                known.update(ids)
            if not known:
                del self._known[pair]

    def _add(self, pair: str, records: list[bytes], differing: set[str]) -> None:
        # Plain JSON, because checking every field of a record takes several times as long.
        rows = [
            (
                pair,
                each["id"],
                each["at"],
                each.get("conversation"),
                folded(key_in(each["request"], each.get("conversation")) or ""),
                each["id"] in differing,
                *texts_of(each),
            )
            for each in map(json.loads, records)
        ]
        with self._database:
            self._database.executemany("REPLACE INTO comparisons VALUES (?,?,?,?,?,?,?,?,?)", rows)

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
        except sqlite3.OperationalError as error:
            raise ShadowlaneError(
                f"the hub's search index, in its temporary folder: {error}"
            ) from None


def _conditions(search: Search) -> Iterator[tuple[str, list[object]]]:
    if key := search.conversation:
        yield "conversation IN (?, ?)", [conversation_digest(key), key]
    if text := search.q:
        # A key that was redacted, or that only a response held, is known by its digest alone.
        values = [json.dumps(terms_of(text)), conversation_digest(text.strip('"'))]
        yield f"({_HAS_EVERY_TERM} OR conversation = ?)", [*values]
    if search.tool:
        yield "instr(tools, ?)", [f"\n{folded(search.tool)}\n"]
    if search.finding:
        marks = ", ".join("?" * len(search.examples))
        yield (
            f"(instr(findings, ?) OR id IN ({marks}))",
            [f"\n{search.finding}\n", *search.examples],
        )
    if search.differing:
        yield "differs", []
    if search.since is not None:
        yield "at >= ?", [search.since]
    if search.until is not None:
        yield "at < ?", [search.until]
    if search.before:
        at, _, id = search.before.partition("~")
        try:
            yield "(at, id) < (?, ?)", [float(at), id]
        except ValueError:
            raise ShadowlaneError("before: give the `next` of the page before") from None
