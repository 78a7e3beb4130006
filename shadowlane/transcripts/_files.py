"""The runs in a file or a folder, whatever their format."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from shadow_core import RecordError
from shadow_core.config.policy import Policy
from shadow_core.record import Json
from shadow_core.run import Run
from shadow_core.text import read_text
from shadowlane.transcripts._calls import holds_call
from shadowlane.transcripts._documents import plain_transcript, transcripts_in
from shadowlane.transcripts._forms import Transcript, as_id, composed
from shadowlane.transcripts._langfuse import langfuse_spans
from shadowlane.transcripts._messages import is_message
from shadowlane.transcripts._otlp import otlp_spans
from shadowlane.transcripts._records import records
from shadowlane.transcripts._runs import run_of
from shadowlane.transcripts._traces import TraceSpan, trace_transcript

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MIGHT_BE_A_RUN = re.compile(r'"(role|messages|spans|attributes)"\s*:')


class _UnknownFormError(RecordError):
    pass


@dataclass(frozen=True, slots=True)
class FiledRun:
    run: Run
    path: Path
    line: int
    transcript: Transcript

    @property
    def conversation(self) -> str | None:
        return self.transcript.conversation

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"

    @property
    def user_messages(self) -> list[tuple[int, str]]:
        """Each with the number of turns before it."""
        messages = (each for each in self.transcript.messages if each.role == "user")
        return [(each.turns_before, each.text) for each in messages if each.text.strip()]

    @property
    def said(self) -> list[str]:
        """The user's messages, in the form in which they are paired."""
        return [" ".join(composed(text).split()) for _, text in self.user_messages]


@dataclass(frozen=True, slots=True)
class RunFile:
    path: Path
    runs: dict[str, FiledRun]  # by id; a run that has none is under its place
    notes: list[str] = field(default_factory=list)

    @property
    def version(self) -> str:
        """The version that all its runs name, or else the file's name."""
        versions = {filed.run.version for filed in self.runs.values()}
        return (versions.pop() if len(versions) == 1 else "") or self.path.name


def read_runs(path: Path, policy: Policy) -> RunFile:
    reader = _RunReader(path, re.compile(policy.diff.error_pattern))
    for file in _files_in(path) if path.is_dir() else [path]:
        text = read_text(file)
        try:
            reader.read(file, text)
        except _UnknownFormError:
            has_runs = any(filed.path == file for filed in reader.found.runs.values())
            if file == path or has_runs or _MIGHT_BE_A_RUN.search(text):
                raise
            reader.found.notes.append(f"{file} was passed over, since it holds no runs.")
    reader.add_traces()
    if not reader.found.runs:
        has_spans = ": no span in it is a model's or a tool's" if reader.traces else ""
        raise RecordError(f"{path} holds no runs{has_spans}")
    _price([filed.run for filed in reader.found.runs.values()])
    return reader.found


def _files_in(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and path.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


@contextmanager
def _errors_placed_at(path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except RecordError as error:
        raise type(error)(f"{path}, line {line}: {error}") from None
    except RecursionError:
        raise RecordError(f"{path}, line {line}: the JSON is nested too deeply") from None


class _RunReader:
    def __init__(self, path: Path, error_pattern: re.Pattern[str]) -> None:
        self.found = RunFile(path, {})
        # One trace's spans may be spread over many lines and files.
        self.traces: dict[str, list[TraceSpan]] = defaultdict(list)
        self._trace_places: dict[str, tuple[Path, int]] = {}
        self._error_pattern = error_pattern

    def read(self, path: Path, text: str) -> None:
        # Each array of messages is a run, as is a file with a message on each line.
        lists: dict[int | None, list[tuple[int, Json]]] = defaultdict(list)
        for array, line, record in records(text, str(path)):
            with _errors_placed_at(path, line):
                if not self._add_record(path, line, record):
                    lists[array].append((line, record))
        for loose in lists.values():
            with _errors_placed_at(path, loose[0][0]):
                listed = [record for _, record in loose]
                self._add(path, loose[0][0], plain_transcript({"messages": listed}))

    def _add_record(self, path: Path, line: int, record: Json) -> bool:
        """False for a message, which is only part of a run."""
        if isinstance(record, list) and record and all(map(is_message, record)):
            record = {"messages": record}
        if not isinstance(record, dict):
            raise _UnknownFormError("a record is an object with `id` and `messages`")
        if (spans := otlp_spans(record)) is not None or (
            spans := langfuse_spans(record)
        ) is not None:
            for span in spans:
                self.traces[span.trace].append(span)
                self._trace_places.setdefault(span.trace, (path, line))
        elif (transcripts := transcripts_in(record)) is not None:
            for transcript in transcripts:
                self._add(path, line, transcript)
        elif type(record.get("format")) is int:
            self._add_exported(path, line, record)
        elif is_message(record):
            return False
        else:
            keys = ", ".join(repr(key[:40]) for key in list(record)[:8]) or "none"
            error = RecordError if holds_call(record) else _UnknownFormError
            raise error(
                f"there is no `messages` list, and this is no trace that Shadowlane reads (OTLP, "
                f"Jaeger, OpenInference, Langfuse, ADK or tau2-bench); the record's keys are {keys}"
            )
        return True

    def _add_exported(self, path: Path, line: int, record: dict[str, Json]) -> None:
        transcript = Transcript(as_id(record.get("id")), [], record)
        transcript.conversation = as_id(record.get("conversation"))
        run = Run.from_dict(record | {"id": transcript.id or ""})
        for call in run.calls:
            call.tool = composed(call.tool)
        self._add(path, line, transcript, run)

    def add_traces(self) -> None:
        idle = 0
        for trace, spans in self.traces.items():
            path, line = self._trace_places[trace]
            with _errors_placed_at(path, line):
                if transcript := trace_transcript(spans):
                    self._add(path, line, transcript)
                idle += transcript is None
        if idle:
            self.found.notes.append(
                f"{idle:,} traces of {self.found.path} were passed over, since no span in them is "
                "a model's or a tool's."
            )

    def _add(self, path: Path, line: int, transcript: Transcript, run: Run | None = None) -> None:
        runs = self.found.runs
        key = transcript.id or f"{path}, run {len(runs) + 1}"
        run = run or run_of(key, transcript, self._error_pattern)
        run.id = key
        filed = FiledRun(run, path, line, transcript)
        if transcript.id is None and runs and not filed.said:
            raise RecordError("there is no `id`, and no user message, to pair the run by")
        if other := runs.get(key):
            where = f"on line {other.line}" if other.path == path else f"in {other.place}"
            raise RecordError(
                f"the id {key[:80]!r} is also {where}: runs are paired by id, so give each its own"
            )
        runs[key] = filed


def _price(runs: list[Run]) -> None:
    if any(turn.model and turn.cost is None for run in runs for turn in run.turns):
        from shadow_worker.prices import price

        for run in runs:
            price(run)
