"""Finds comparisons by conversation, text, tool, finding and time.

Each hub keeps its own index in a temporary SQLite file, built from the redacted comparisons in
Redis. So searching costs the workers and Redis nothing.
"""

import asyncio
import contextlib
import json
import sqlite3
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import unquote_plus

from pydantic_core import from_json

from shadow_core.arguments import unwrapped
from shadow_core.errors import ShadowlaneError
from shadow_core.record import Json
from shadow_core.traffic import conversation_digest
from shadow_core.wire.shapes import obj, objects
from shadowlane.config import Store
from shadowlane.verdict.live import current_pair

T = TypeVar("T")

_BATCH = 100
_REFRESH_SECONDS = 15
# Models write curly quotes and dashes, and people type straight ones.
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA secure_delete = ON;
CREATE TABLE comparisons (pair, id, at, conversation, differs, tools, findings, text);
CREATE UNIQUE INDEX by_id ON comparisons (pair, id);
CREATE INDEX by_time ON comparisons (pair, at, id);
CREATE INDEX by_conversation ON comparisons (pair, conversation, at, id);
"""


@dataclass(frozen=True)
class Search:
    conversation: str = ""  # the key that the client sent, or the digest that is stored
    q: str = ""
    tool: str = ""
    finding: str = ""
    differing: bool = False
    since: float | None = None
    until: float | None = None
    before: str = ""  # where the page before ended; see `cursor`
    examples: Sequence[str] = ()  # of `finding`, since some show it only for the control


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

    async def find(self, pair: str, search: Search, limit: int, offset: int = 0) -> list[str]:
        """Ids, the latest first."""
        await self._update(pair)
        conditions: list[tuple[str, list[object]]] = [("pair = ?", [pair]), *_conditions(search)]
        # Without statistics, SQLite would walk the whole pair for the sake of the order.
        index = "by_conversation" if search.conversation else "by_time"
        query = (
            f"SELECT id FROM comparisons INDEXED BY {index} "
            f"WHERE {' AND '.join(sql for sql, _ in conditions)} "
            "ORDER BY at DESC, id DESC LIMIT ? OFFSET ?"
        )
        values = [*(value for _, given in conditions for value in given), limit, offset]
        return await self._run(lambda: [id for (id,) in self._database.execute(query, values)])

    async def conversation(self, pair: str, key: str) -> list[str]:
        """Ids, from its start to its end."""
        return (await self.find(pair, Search(key), limit=-1))[::-1]

    async def keep_current(self) -> None:
        """So that the first search of a day does not wait for a day's comparisons."""
        while True:
            with contextlib.suppress(ShadowlaneError):
                if pair := current_pair(self._store.config, await self._store.status.read()):
                    await self._update(pair.id)
                for searched in list(self._known):  # so that what is erased or evicted goes
                    await self._update(searched)
            await asyncio.sleep(_REFRESH_SECONDS)

    def close(self) -> None:
        self._thread.submit(self._database.close)
        self._thread.shutdown()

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
                each["id"] in differing,
                *_texts(each),
            )
            for each in map(json.loads, records)
        ]
        with self._database:
            self._database.executemany("REPLACE INTO comparisons VALUES (?,?,?,?,?,?,?,?)", rows)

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
        keys = [conversation_digest(text), text]
        yield "(instr(text, ?) OR conversation IN (?, ?))", [_folded(text), *keys]
    if search.tool:
        yield "instr(tools, ?)", [_folded(f"\n{search.tool}\n", lines=True)]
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


def _texts(stored: dict[str, Json]) -> tuple[str, str, str]:
    """The tools that were called, the candidate's findings, and all that is searched."""
    comparison, request = obj(stored["comparison"]), obj(stored["request"])
    runs = objects([comparison.get(side) for side in ("primary", "candidate", "control")])
    calls = [call for run in runs for call in objects(run.get("calls"))]
    findings = objects(obj(comparison.get("candidate_diff")).get("findings"))
    body = request.get("body") or ""
    values = [
        *(stored["id"], unquote_plus(request["target"])),
        unquote_plus(body) if "=" in body and " " not in body and '"' not in body else body,
        *(run.get("answer") for run in runs),
        *(call.get("arguments") for call in calls if call.get("kind") != "state"),
    ]
    return (
        _folded("".join({f"\n{call['tool']}\n" for call in calls}), lines=True),
        "".join(f"\n{finding['key']}\n" for finding in findings),
        "\n".join(map(_folded, dict.fromkeys(_leaves(values)))),
    )


def _leaves(value: Json) -> Iterator[str]:
    """Each string and number, as a person would type it, whatever JSON had made of it."""
    waiting = [value]
    while waiting:
        each = unwrapped(waiting.pop())
        if isinstance(each, dict):
            waiting += [*each, *each.values()]
        elif isinstance(each, list):
            waiting += each
        elif each is not None:
            yield each if isinstance(each, str) else json.dumps(each)
            if isinstance(each, str) and "\\u" in each:  # perhaps JSON that was cut short
                with contextlib.suppress(ValueError):
                    waiting.append(from_json(each.encode(), allow_partial="trailing-strings"))


def _folded(text: str, lines: bool = False) -> str:
    plain = unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).casefold()
    if not plain.isascii():
        plain = plain.translate(_AS_TYPED)
    return plain if lines else " ".join(plain.split())
