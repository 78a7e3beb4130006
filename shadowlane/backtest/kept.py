"""Replays that were paid for: the control's, for later backtests, and the rest until one ends."""

import contextlib
import hashlib
import json
import math
import secrets
import sqlite3
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from shadow_core.capture import Captured
from shadow_core.errors import RecordError, ShadowlaneError
from shadow_core.replay import Envelope
from shadow_core.run import Run, Turn
from shadow_core.traffic import Mirrored
from shadow_store.archive.keys import find_keys
from shadow_store.config import AgentConfig, ServiceConfig
from shadow_store.data_dir import private_file, private_folder
from shadow_store.stored import StoredComparison
from shadow_worker.replaying import Lane, fails_unlike

_WEEK = 7 * 86400
_SCHEMA = """
PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS runs (key UNIQUE, owner, conversation, captured, expires, sealed);
CREATE INDEX IF NOT EXISTS owners ON runs (owner) WHERE owner IS NOT NULL;
CREATE TABLE IF NOT EXISTS unfinished (backtest, key, fresh, expires, UNIQUE (backtest, key));
"""


def backtests_folder(config: ServiceConfig) -> Path:
    return Path(config.data_dir) / "backtests" / config.name


def kept_path(config: ServiceConfig) -> Path:
    return backtests_folder(config) / "replays-1.sqlite"  # the number is its format


def labels_path(config: ServiceConfig) -> Path:
    return backtests_folder(config) / "labels.jsonl"


class KeptReplays:
    def __init__(self, config: ServiceConfig, keep: float = math.inf) -> None:
        """A run goes when its capture is `keep` seconds old, or with no such limit after a week."""
        self.config = config
        self._keep = keep
        self._path = kept_path(config)
        archive_key = Path(config.data_dir) / "archive.key"
        # Making the archive's key here would only hide that the right one is missing.
        file = archive_key.name if archive_key.exists() else "backtests.key"
        self._keys = find_keys(config.data_dir, create=True, file=file)
        with self._errors():
            private_folder(config.data_dir)
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._path.exists():  # closing an open database's file would drop its locks
                private_file(self._path)
            self._db = sqlite3.connect(self._path, timeout=30, isolation_level=None)
            self._db.executescript(_SCHEMA)
            for table in ("runs", "unfinished"):
                self._db.execute(f"DELETE FROM {table} WHERE expires < ?", (time.time(),))

    def get(self, key: bytes) -> Run | None:
        with self._errors():
            row = self._db.execute("SELECT sealed FROM runs WHERE key = ?", (key,)).fetchone()
        try:
            return Run.from_json(self._keys.unseal(row[0])) if row else None
        except RecordError:  # under another key, say, so it is replayed again
            return None

    def put(
        self, key: bytes, owner: bytes | None, seen: Mirrored | StoredComparison, run: Run
    ) -> None:
        """A run with an `owner` lasts until `drop` is called for it."""
        expires = seen.at + self._keep if self._keep < math.inf else time.time() + _WEEK
        row = key, owner, seen.conversation, seen.at, expires, self._keys.seal(run.to_json(), 1)
        with self._errors():
            self._db.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?)", row)

    def drop(self, owner: bytes | None) -> int:
        """Returns how many runs it had."""
        with self._errors():
            return self._db.execute("DELETE FROM runs WHERE owner IS ?", (owner,)).rowcount

    def note_made(self, backtest: bytes, key: bytes, fresh: bool) -> None:
        """Until `end`, this run is known to be that backtest's own."""
        row = backtest, key, fresh, time.time() + _WEEK
        with self._errors():
            self._db.execute("INSERT OR REPLACE INTO unfinished VALUES (?, ?, ?, ?)", row)

    def has_made(self, backtest: bytes, key: bytes, fresh: bool = False) -> bool:
        """With `fresh`, only if it did so under `--fresh`."""
        query = "SELECT 1 FROM unfinished WHERE backtest = ? AND key = ? AND fresh >= ?"
        with self._errors():
            return self._db.execute(query, (backtest, key, fresh)).fetchone() is not None

    def end(self, backtest: bytes) -> None:
        with self._errors():
            self._db.execute("DELETE FROM unfinished WHERE backtest = ?", (backtest,))
        self.drop(backtest)

    def forget(self, key: bytes) -> None:
        with self._errors():
            self._db.execute("DELETE FROM runs WHERE key = ?", (key,))

    def erase(self, erased: Mapping[str, float]) -> int:
        """`erased` gives the time up to which each conversation is erased. Returns a count."""
        before = self._db.total_changes
        if erased:
            with self._errors():
                self._db.create_function("erased_at", 1, erased.get)
                self._db.execute("DELETE FROM runs WHERE captured <= erased_at(conversation)")
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return self._db.total_changes - before

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise ShadowlaneError(
                f"cannot keep replays in {self._path}: {error}; if the file is damaged, delete it"
            ) from None


class KeptByLane:
    """One lane's runs, under all that could make it answer otherwise."""

    def __init__(
        self,
        replays: KeptReplays,
        lane: Lane,
        name: str,
        agent: AgentConfig,
        fresh: bool = False,
        drops_thinking: bool = False,
    ) -> None:
        """Give it to `lane.kept` after the first handshake.

        With `fresh`, it uses only what this backtest has made under `fresh`, before it was stopped.
        """
        config, about = replays.config, lane.watch.last
        assert about is not None
        self.used = 0  # runs that this process did not pay for, each counted once
        self._met: set[bytes] = set()
        self._replays = replays
        self._fresh = fresh
        self._backtest = secrets.token_bytes(16)
        self._lasts = lane.side == "control"
        self.about = about.version, about.build
        tools = {name: policy.to_dict() for name, policy in config.tool_policies().items()}
        limits = config.worker.deadline, config.worker.max_turns, config.worker.answer
        # Two candidates may differ only in their environment, so their names count too.
        made_of = "" if self._lasts else name, agent.model, self.about, tools, limits
        dropped = ["thinking"] if drops_thinking else []
        self._owner = _digest([lane.side, *made_of, agent.headers, agent.env, *dropped])

    @staticmethod
    def together(lanes: "Collection[KeptByLane]") -> bytes:
        """Make them one backtest, which goes on whenever the same lanes meet, until its `end`."""
        backtest = _digest([sorted(each._owner.hex() for each in lanes)])
        for each in lanes:
            each._backtest = backtest
        return backtest

    def get(self, capture: Captured, envelope: Envelope, trial: int) -> Run | None:
        key = self._key(envelope, trial)
        may_use = not self._fresh or self._replays.has_made(self._backtest, key, fresh=True)
        run = self._replays.get(key) if may_use else None
        self.used += run is not None and key not in self._met
        self._met.add(key)
        return run

    def put(self, capture: Captured, envelope: Envelope, trial: int, run: Run) -> None:
        if (run.version, run.build) == self.about:
            # An outage must not outlive its backtest. Within one it stays, or resuming would
            # give a candidate another try at just the requests that it failed.
            lasts = self._lasts and not fails_unlike(run, capture.primary)
            key = self._key(envelope, trial)
            self._replays.put(key, None if lasts else self._owner, capture.mirrored, run)
            self._replays.note_made(self._backtest, key, self._fresh)

    def forget_earlier(self, envelope: Envelope, trial: int) -> None:
        key = self._key(envelope, trial)
        if not self._replays.has_made(self._backtest, key):
            self._replays.forget(key)

    def finish(self) -> None:
        """Drop what was only kept for resuming."""
        if self._replays.drop(self._owner) and self._lasts:
            # The rest would show a control that never fails, and so blame an equal candidate.
            self._replays.drop(None)

    def _key(self, envelope: Envelope, trial: int) -> bytes:
        # Another version's code can turn a read of the tape into a write.
        turned = sorted(
            call.tool
            for call in envelope.tape
            if call.kind == "read" and call.tool in envelope.tools
            if envelope.tools[call.tool].kind == "write"
        )
        parts: list[object] = [self._owner.hex(), envelope.id, trial, turned]
        parts += sorted(name for name, policy in envelope.tools.items() if not policy.tape)
        parts += [True] * envelope.without_thinking
        if envelope.keep_memory:  # a follow-up has the id of the request that it goes on from
            request = envelope.request
            parts += [request.target, request.headers, request.body.hex(), envelope.memory]
        if offer := envelope.reuse:
            # The responses too, since a reference that is replayed again gives others.
            responses = [zlib.crc32(each.response or b"") for each in offer.requests.sent]
            parts += [offer.turns, offer.ignore, responses]
        return _digest(parts)


class KeptReplies:
    """What the judge said of each pair, until the backtest ends."""

    def __init__(self, replays: KeptReplays, backtest: bytes, judge: str) -> None:
        self._replays, self._backtest, self._judge = replays, backtest, judge

    def get(self, pair: StoredComparison) -> list[Turn] | None:
        run = self._replays.get(self._key(pair))
        return run.turns if run else None

    def put(self, pair: StoredComparison, turns: list[Turn]) -> None:
        self._replays.put(self._key(pair), self._backtest, pair, Run(pair.id, turns=turns))

    def _key(self, pair: StoredComparison) -> bytes:
        runs = pair.comparison.primary, pair.comparison.candidate
        return _digest([self._judge, pair.id, *(run.to_dict() for run in runs)])


def _digest(parts: list[object]) -> bytes:
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).digest()
