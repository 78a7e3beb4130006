"""The conversations that show a backtest's findings, so that seeing one costs no second run."""

import contextlib
import itertools
import tempfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from diffing import Comparison
from shadow_core.errors import ShadowlaneError
from shadow_store.stored import StoredComparison
from shadowlane.backtest.results import CandidateResult
from shadowlane.examples.records import MAX_EXCHANGES, Example, Exchange, example_id

_MOST_EXAMPLES = 100  # of one candidate


def id_of(backtest: str, number: int, comparison: str) -> str:
    """Of a candidate's example, by the candidate's place in the backtest."""
    return example_id("backtest", backtest, number, comparison)


def group_of(backtest: str, number: int) -> str:
    return f"{backtest}/{number}"


class Differing:
    """The conversations in which a candidate differed, redacted, in a file that has no name.

    Only the end of the backtest tells which of them its findings and themes will point to.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._places: dict[str, tuple[int, int]] = {}  # offset and size, by comparison
        self._open: list[Callable[[], StoredComparison]] = []
        self._differing: list[str] = []  # among those

    def add(self, comparison: Comparison, stored: Callable[[], StoredComparison]) -> None:
        ours, theirs = comparison.primary, comparison.candidate
        said_alike = (ours.answer, ours.told) == (theirs.answer, theirs.told)
        if comparison.candidate_diff.findings or not said_alike:
            self._differing.append(comparison.id)
        self._open.append(stored)
        if len(self._open) >= MAX_EXCHANGES:
            self.end_conversation()

    def end_conversation(self) -> None:
        if self._differing:
            blob = zlib.compress(b"\n".join(each().to_json() for each in self._open), 1)
            with self._opened() as file:
                place = file.seek(0, 2), file.write(blob)
            self._places |= dict.fromkeys(self._differing, place)
        self._open, self._differing = [], []

    def conversation(self, comparison: str) -> list[StoredComparison]:
        """The one that has this comparison, or nothing."""
        self.end_conversation()
        if comparison not in self._places:
            return []
        offset, size = self._places[comparison]
        with self._opened() as file:
            file.seek(offset)
            return [*map(StoredComparison.from_json, zlib.decompress(file.read(size)).split(b"\n"))]

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # a full disk, and nothing in it is needed now
                self._file.close()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            yield self._file
        except OSError as error:
            raise ShadowlaneError(
                f"cannot keep examples in {self._folder}: {error.strerror}"
            ) from None


def examples_of(
    backtest: str, number: int, candidate: CandidateResult, differing: Differing
) -> dict[str, Example]:
    """By comparison. Their ids go in `candidate.examples`.

    Every finding, theme and review item gets its first before any gets its second.
    """
    verdict = candidate.verdict
    wanted: dict[str, tuple[str, list[str]]] = {}  # a title and comparisons, by key
    for key, title, ids in (
        *((item.key, item.title, item.examples) for item in verdict.review),
        *((theme.key, theme.title, theme.examples) for theme in verdict.themes),
        *((each.finding.key, each.finding.title, each.examples) for each in candidate.findings),
    ):
        wanted.setdefault(key, (title, []))[1].extend(ids)
    first = [total.finding.key for total in candidate.findings[: _MOST_EXAMPLES // 2]]
    in_turn = itertools.zip_longest(*(wanted[key][1] for key in dict.fromkeys([*first, *wanted])))
    examples: dict[str, Example] = {}
    for id in filter(None, itertools.chain.from_iterable(in_turn)):
        if id in examples or len(examples) >= _MOST_EXAMPLES:
            continue
        if requests := differing.conversation(id):
            examples[id] = Example(
                id_of(backtest, number, id),
                f"Backtest of {verdict.candidate} against {verdict.primary}",
                [*map(Exchange.of, requests)],
                group_of(backtest, number),
                conversation=requests[0].conversation,
                back=f"/backtests/{backtest}#candidate-{number + 1}",
            )
    for key, (title, ids) in wanted.items():
        for example in (examples[id] for id in dict.fromkeys(ids) if id in examples):
            example.tags.append(key)
            example.notes.append(title)
            candidate.examples.setdefault(key, []).append(example.id)
    return examples
