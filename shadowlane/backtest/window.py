"""A window of captures, in a seeded random order of whole conversations."""

import asyncio
import contextlib
import hashlib
import math
import os
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple, Self

import zstandard
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from shadow_core.config.mirror import MirrorConfig
from shadow_core.conversation_keys import opens_session
from shadow_core.errors import RecordError, ShadowlaneError
from shadow_core.sampling import Sampler
from shadow_store.archive import Archive, Batch, Filed, Scan
from shadowlane.backtest.results import WindowFacts

IN_MEMORY_BYTES = 16 * 2**20  # a smaller copy needs no file
FIRST_STRETCH = 2_000  # captures; most backtests end within these
_NONCE_BYTES = 12
_MARGIN = 0.95  # since the next captures may be larger


class Volume(NamedTuple):
    """What the primary spent on a window's captures, where that is known."""

    tokens: float | None  # the mean of one capture
    cost: float | None


class Entry(NamedTuple):
    place: int  # its conversation's, in the window's order
    at: float
    id: str


class Stretch(NamedTuple):
    """The captures of the first `length` entries that were asked for, less any that have gone."""

    length: int
    captures: Iterable[Filed]


Load = Callable[[Sequence[Entry]], Stretch]


class Window:
    """It keeps only the captures' order, and asks `load` for them when their turn comes.

    Without `load`, they stay in memory.
    """

    def __init__(
        self, source: str, captures: Iterable[Filed], seed: int = 0, load: Load | None = None
    ) -> None:
        self.seed = seed
        self._entries: dict[str, Entry] = {}
        self._held: dict[str, Filed] = {}
        self._load = load or (lambda some: Stretch(len(some), [self._held[e.id] for e in some]))
        self._is_closed = False
        conversations: set[int] = set()
        versions: Counter[str] = Counter()
        totals, counts = [0.0, 0.0], [0, 0]  # of tokens and of cost
        for each in captures:
            if each.id in self._entries:
                continue
            self._entries[each.id] = entry = Entry(self._place(each), each.at, each.id)
            if load is None:
                self._held[each.id] = each
            if not _is_idle(each):  # one that ran no agent makes no conversation
                conversations.add(entry.place)
            versions[each.version] += 1
            for index, spent in enumerate((each.tokens, each.cost)):
                totals[index] += spent or 0
                counts[index] += spent is not None
        times = [entry.at for entry in self._entries.values()] or [0]
        sizes = len(self._entries), len(conversations)
        self.facts = WindowFacts(source, min(times), max(times), *sizes, dict(versions))
        self.volume = Volume(*(t / n if n else None for t, n in zip(totals, counts, strict=True)))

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
        copier = _Copier(archive, sampler, scan, lambda: window._is_closed)
        window = cls(str(archive), captures, seed, copier.load)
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
        before: Filed | None = None
        count = 0
        entries = sorted(self._entries.values())
        while entries:
            length, captures = self._load(entries)
            entries = entries[length:]
            for capture in captures:
                if before:
                    yield before, self._place(before) != self._place(capture)
                before, count = capture, count + 1
        self.facts.captures = count  # some may have expired, or been erased, meanwhile
        if before:
            yield before, True

    async def __aiter__(self) -> AsyncIterator[tuple[Filed, bool]]:
        """Reading the archive again must not hold up the replays that are under way."""
        captures = iter(self)
        while each := await asyncio.to_thread(next, captures, None):
            yield each

    def get(self, capture_id: str) -> Filed | None:
        entry = self._entries.get(capture_id)
        return next(iter(self._load([entry]).captures), None) if entry else None

    def close(self) -> None:
        self._is_closed = True

    def _place(self, capture: Filed) -> int:
        name = f"{self.seed}/{capture.conversation or capture.id}".encode(errors="replace")
        return int.from_bytes(hashlib.blake2b(name, digest_size=12).digest())


class _Copier:
    """Copies a stretch of a window to a temporary file, which is never larger than the window.

    An archive's file holds many conversations, and its captures are compressed together. Compressed
    singly, to be read in any order, they take a few times more room. So a whole window takes a few
    stretches, each with one pass over the archive.
    """

    def __init__(
        self, archive: Archive, sampler: Sampler, first: Scan, is_closed: Callable[[], bool]
    ) -> None:
        self._archive = archive
        self._sampler = sampler
        self._first = first
        self._is_closed = is_closed
        self._cipher = AESGCM(AESGCM.generate_key(256))  # only this process ever has the key
        self._length = FIRST_STRETCH

    def load(self, entries: Sequence[Entry]) -> Stretch:
        try:
            while True:
                wanted = entries[: self._length]
                with contextlib.ExitStack() as stack:
                    file = stack.enter_context(tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES))
                    if (places := self._copy(wanted, file)) is not None:
                        found = [places[each.id] for each in wanted if each.id in places]
                        return Stretch(len(wanted), self._read(file, found, stack.pop_all()))
        except OSError as error:
            raise ShadowlaneError(
                f"cannot hold the window in a temporary file: {error}; narrow it with --since, "
                "or point TMPDIR at a larger disk"
            ) from None

    def _copy(self, wanted: Sequence[Entry], file: IO[bytes]) -> dict[str, tuple[int, int]] | None:
        """Where each capture is in the file, or None if they do not fit. It learns how many do."""
        room, scan = max(self._first.size, IN_MEMORY_BYTES), Scan()
        ids, times = {each.id for each in wanted}, [each.at for each in wanted]
        compressor = zstandard.ZstdCompressor(1)
        places: dict[str, tuple[int, int]] = {}
        for each in self._archive.read(min(times), max(times), scan):
            if self._is_closed():
                raise ShadowlaneError("the window was closed")
            if each.id in ids and each.id not in places:
                plain = compressor.compress(Batch([_keyed(each, self._sampler)]).to_bytes())
                nonce = os.urandom(_NONCE_BYTES)
                sealed = nonce + self._cipher.encrypt(nonce, plain, None)
                if places and file.tell() + len(sealed) > room:
                    self._length = max(1, int(_MARGIN * len(places)))
                    return None
                places[each.id] = file.tell(), len(sealed)
                file.write(sealed)
        if len(places) < len(ids) and scan.problems.keys() - self._first.problems.keys():
            why = "; ".join(scan.describe_problems())
            raise ShadowlaneError(f"cannot read {self._archive} again: {why}")
        if places and len(wanted) == self._length:
            self._length = max(1, int(_MARGIN * room * len(places) / file.tell()))
        return places

    def _read(
        self, file: IO[bytes], places: list[tuple[int, int]], closing: contextlib.ExitStack
    ) -> Iterator[Filed]:
        with closing:
            for start, size in places:
                file.seek(start)
                nonce, sealed = file.read(_NONCE_BYTES), file.read(size - _NONCE_BYTES)
                plain = zstandard.decompress(self._cipher.decrypt(nonce, sealed, None))
                yield from Batch.from_bytes(plain).captures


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
