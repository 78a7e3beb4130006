"""A file of transcripts or exported runs, by id."""

import re
from dataclasses import dataclass
from pathlib import Path

from shadow_core import RecordError
from shadow_core.config.policy import Policy
from shadow_core.record import Json
from shadow_core.run import Run
from shadow_core.text import read_text
from shadowlane.compare._messages import run_from_transcript
from shadowlane.compare._records import records


@dataclass(frozen=True, slots=True)
class Filed:
    run: Run
    line: int
    conversation: str | None = None


@dataclass(frozen=True, slots=True)
class RunFile:
    path: Path
    runs: dict[str, Filed]

    @property
    def version(self) -> str:
        """The version that all its runs name, or else the file's name."""
        versions = {filed.run.version for filed in self.runs.values()}
        return (versions.pop() if len(versions) == 1 else "") or self.path.name


def read_runs(path: Path, policy: Policy) -> RunFile:
    error_pattern = re.compile(policy.diff.error_pattern)
    runs: dict[str, Filed] = {}
    for line, record in records(read_text(path), str(path)):
        try:
            run = _run(record, error_pattern)
            if run.id in runs:
                raise RecordError(
                    f"the id {run.id[:80]!r} is also on line {runs[run.id].line}: runs are paired "
                    "by id, so give each its own"
                )
        except RecordError as error:
            raise RecordError(f"{path}, line {line}: {error}") from None
        runs[run.id] = Filed(run, line, _id(record.get("conversation")))
    if not runs:
        raise RecordError(f"{path} holds no runs")
    _price([filed.run for filed in runs.values()])
    return RunFile(path, runs)


def _run(record: Json, error_pattern: re.Pattern[str]) -> Run:
    if not isinstance(record, dict):
        raise RecordError("a record is an object with `id` and `messages`")
    if "messages" not in record and "format" not in record:
        keys = ", ".join(repr(key[:40]) for key in list(record)[:8]) or "none"
        raise RecordError(f"there is no `messages` list; the record's keys are {keys}")
    if (run_id := _id(record.get("id"))) is None:
        raise RecordError("there is no `id`, a string or a number, to pair the run by")
    if "messages" in record:
        return run_from_transcript(run_id, record, error_pattern)
    return Run.from_dict(record | {"id": run_id})


def _id(value: Json) -> str | None:
    """17, 17.0 and "17" are one id, since tools rewrite one as another."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return (str(value).strip() or None) if type(value) in (str, int, float) else None


def _price(runs: list[Run]) -> None:
    if any(turn.model and turn.cost is None for run in runs for turn in run.turns):
        from shadow_worker.prices import price

        for run in runs:
            price(run)
