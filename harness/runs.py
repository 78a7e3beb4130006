"""Runs for the diff and the gate: recorded ones, and made-up ones."""

import functools
import json
from pathlib import Path

from harness.processes import SHARED_DATA
from shadow_core.config.policy import Policy
from shadow_core.run import Call, Run, Turn
from shadowlane.transcripts import read_runs

RUNS = SHARED_DATA / "runs"
RETAIL = SHARED_DATA / "retail"
TRIALS = [f"gpt-4o.trial{number}" for number in range(4)]


@functools.cache
def airline_policy(folder: Path = RUNS) -> Policy:
    """The tools' kinds, and nothing else."""
    kinds = json.loads((folder / "tools.json").read_text())
    return Policy(tools={name: {"kind": kind} for kind, names in kinds.items() for name in names})


@functools.cache
def recorded(name: str, folder: Path = RUNS) -> dict[str, Run]:
    file = read_runs(folder / f"{name}.jsonl", airline_policy(folder))
    return {run_id: filed.run for run_id, filed in file.runs.items()}


@functools.cache
def transcripts(name: str, folder: Path = RUNS) -> dict[str, dict]:
    with (folder / f"{name}.jsonl").open(encoding="utf-8") as lines:
        return {str(record["id"]): record for record in map(json.loads, lines)}


def made_up(*calls: Call, tokens: int = 1000, **fields) -> Run:
    return Run("1", turns=[Turn(input_tokens=tokens, output_tokens=0)], calls=list(calls), **fields)
