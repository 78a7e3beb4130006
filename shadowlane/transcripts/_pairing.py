"""Gives the runs of several files the ids by which they pair."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from shadow_core import RecordError
from shadow_core.record import json_at
from shadowlane.transcripts._files import FiledRun, RunFile
from shadowlane.transcripts._forms import as_id

FIRST_MESSAGE = "first-message"


def paired(files: Sequence[RunFile], by: str | None = None) -> list[RunFile]:
    """The first file is the primary's. `by` is a field of each run, or FIRST_MESSAGE."""
    if by is None:
        ids = [{filed.transcript.id for filed in file.runs.values()} for file in files]
        if all(None not in each and each & ids[0] for each in ids):
            return list(files)
        if all(len(file.runs) == 1 for file in files):
            key = next(iter(ids[0])) or "1"
            return [_keyed(file, [key]) for file in files]
        if not all(filed.said for file in files for filed in file.runs.values()):
            return list(files)
        # Where the candidate's ids do pair, a control's that do not are reported as unpaired.
        if None not in ids[0] | ids[1] and ids[0] & ids[1]:
            return list(files)
    if by in (None, FIRST_MESSAGE):
        return _by_message(files)
    return [_keyed(file, [_field(filed, by) for filed in file.runs.values()]) for file in files]


def _field(filed: FiledRun, name: str) -> str:
    fields = filed.transcript.fields
    if (value := as_id(fields.get(name, json_at(fields, name)))) is None:
        names = ", ".join(key[:40] for key, each in fields.items() if as_id(each))[:300]
        raise RecordError(
            f"{filed.place}: --pair-by: there is no field {name!r}; there are: {names}"
        )
    return value


def _by_message(files: Sequence[RunFile]) -> list[RunFile]:
    repeated: set[str] = set()
    for file in files:
        for filed in file.runs.values():
            if not filed.said:
                raise RecordError(f"{filed.place}: there is no user message to pair the run by")
        openings = Counter(filed.said[0] for filed in file.runs.values())
        repeated |= {text for text, count in openings.items() if count > 1}

    def key(filed: FiledRun) -> str:
        """Many conversations open alike, so those are told apart by all that the user said."""
        said = filed.said if filed.said[0] in repeated else filed.said[:1]
        # A digest, because ids are printed, and a user's message may be private.
        return hashlib.sha256("\n".join(said).encode(errors="replace")).hexdigest()[:12]

    keyed = [_keyed(file, [key(filed) for filed in file.runs.values()]) for file in files]
    keyed[0].notes.append("Runs were paired by the user's first message; --pair-by names a field.")
    return keyed


def _keyed(file: RunFile, keys: list[str]) -> RunFile:
    """Runs with one key pair in their order, and count as one conversation."""
    totals, seen, runs = Counter(keys), Counter[str](), {}
    for key, filed in zip(keys, file.runs.values(), strict=True):
        seen[key] += 1
        run_id = key if seen[key] == 1 else f"{key}#{seen[key]}"
        conversation = filed.conversation or (key if totals[key] > 1 else None)
        transcript = replace(filed.transcript, conversation=conversation)
        runs[run_id] = replace(filed, run=replace(filed.run, id=run_id), transcript=transcript)
    notes = list(file.notes)
    if repeats := len(keys) - len(totals):
        notes.append(f"{repeats:,} runs of {file.path} repeat another's key, and pair in order.")
    return RunFile(file.path, runs, notes)
