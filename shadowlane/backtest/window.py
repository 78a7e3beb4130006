"""A window of captures, in a seeded random order of whole conversations."""

import contextlib
import hashlib
import math
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import zstandard
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from shadow_core.config.mirror import MirrorConfig
from shadow_core.conversation_keys import opens_session
from shadow_core.errors import RecordError, ShadowlaneError
from shadow_core.sampling import Sampler
from shadow_store.archive import Archive, Filed, Scan
from shadowlane.backtest.results import WindowFacts

_NONCE_BYTES = 12


class Volume(NamedTuple):
    """What the primary spent on a window's captures, where that is known."""

    tokens: float | None  # the mean of one capture
    cost: float | None


class Window:
    """The captures wait in a temporary file, under a key that only this process ever has."""

    def __init__(self, source: str, captures: Iterable[Filed], seed: int = 0) -> None:
        self.seed = seed
        self._cipher = AESGCM(AESGCM.generate_key(256))
        self._idle: set[str] = set()  # captures that ran no agent, and so make no conversation
        self._db = sqlite3.connect("")  # on disk, and gone however the process ends
        try:
            self._fill(captures)
            self.facts, self.volume = self._summarise(source)
        except sqlite3.OperationalError as error:
            raise ShadowlaneError(
                f"cannot hold the window in a temporary file: {error}; narrow it with --since, "
                "or point TMPDIR at a larger disk"
            ) from None

    @classmethod
    def of(
        cls,
        archive: Archive,
        since: float = 0,
        until: float = math.inf,
        seed: int = 0,
        mirror: MirrorConfig | None = None,
    ) -> Self:
        """Raises ShadowlaneError if it is empty."""
        scan = Scan()
        sampler = Sampler(mirror or MirrorConfig())
        captures = (_keyed(each, sampler) for each in archive.read(since, until, scan))
        window = cls(str(archive), captures, seed)
        facts = window.facts
        facts.missed, facts.unreadable = scan.missed, scan.unreadable
        facts.problems = scan.describe_problems()
        if facts.captures:
            return window
        if scan.problems:
            raise ShadowlaneError(f"cannot read {archive}: {'; '.join(facts.problems)}")
        hint = "widen --since" if archive.files() else "send traffic while a worker runs"
        raise ShadowlaneError(f"{archive} has no capture in this window: {hint}")

    def __iter__(self) -> Iterator[tuple[Filed, bool]]:
        """Each capture, and whether it is the last of its conversation."""
        rows = self._db.execute("SELECT * FROM captures ORDER BY place, at")
        before = rows.fetchone()
        while before is not None:
            row = rows.fetchone()
            yield self._filed(before), row is None or row[0] != before[0]
            before = row

    def get(self, capture_id: str) -> Filed | None:
        row = self._db.execute("SELECT * FROM captures WHERE id = ?", (capture_id,)).fetchone()
        return self._filed(row) if row else None

    def close(self) -> None:
        self._db.close()

    def _fill(self, captures: Iterable[Filed]) -> None:
        compressor = zstandard.ZstdCompressor(1)

        def row(capture: Filed) -> tuple[object, ...]:
            name = f"{self.seed}/{capture.conversation or capture.id}".encode(errors="replace")
            if _is_idle(capture):
                self._idle.add(capture.id)
            nonce = os.urandom(_NONCE_BYTES)
            sealed = nonce + self._cipher.encrypt(nonce, compressor.compress(capture.packed), None)
            return hashlib.blake2b(name, digest_size=12).digest(), *capture[:-1], sealed

        self._db.executescript(
            "PRAGMA journal_mode = OFF; CREATE TABLE captures "
            "(place, id UNIQUE, at, conversation, version, tokens, cost, sealed)"
        )
        with self._db:
            insert = "INSERT OR IGNORE INTO captures VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            self._db.executemany(insert, map(row, captures))
            self._db.execute("CREATE INDEX places ON captures (place, at)")

    def _summarise(self, source: str) -> tuple[WindowFacts, Volume]:
        self._db.create_function("is_idle", 1, self._idle.__contains__)
        first, last, count, conversations, tokens, cost = self._db.execute(
            "SELECT min(at), max(at), count(*), "
            "count(DISTINCT CASE WHEN NOT is_idle(id) THEN place END), avg(tokens), avg(cost) "
            "FROM captures"
        ).fetchone()
        versions = Counter(
            version for (version,) in self._db.execute("SELECT version FROM captures")
        )
        facts = WindowFacts(source, first or 0, last or 0, count, conversations, dict(versions))
        return facts, Volume(tokens, cost)

    def _filed(self, row: tuple[bytes, ...]) -> Filed:
        nonce, sealed = row[-1][:_NONCE_BYTES], row[-1][_NONCE_BYTES:]
        packed = zstandard.decompress(self._cipher.decrypt(nonce, sealed, None))
        return Filed._make((*row[1:-1], packed))


def _keyed(filed: Filed, sampler: Sampler) -> Filed:
    """A capture may be older than the rule that finds its conversation."""
    if filed.conversation is None:
        with contextlib.suppress(RecordError):  # it is skipped when its turn comes
            capture = filed.capture()
            capture.mirrored = sampler.keyed(capture.mirrored)
            if capture.mirrored.conversation:
                return filed._replace(
                    conversation=capture.mirrored.conversation, packed=capture.pack()
                )
    return filed


def _is_idle(filed: Filed) -> bool:
    if filed.tokens is None:
        with contextlib.suppress(RecordError):
            capture = filed.capture()
            run = capture.primary
            return not run.turns and (run.recorded_nothing or opens_session(capture.mirrored))
    return False
