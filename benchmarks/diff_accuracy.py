"""How often effects are flagged in pairs of recorded runs on one task, beside agentevals.

Arguments name other folders of `*.jsonl` files, with a `tools.json` and a `reward` per run.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from harness.run_pairs import Flags, effects_differ, families, flagged
from harness.runs import RETAIL, RUNS, airline_policy, transcripts


def every_call(task: dict, _folder: Path) -> list[dict]:
    return task["messages"]


def _writes(task: dict, folder: Path) -> Iterator[tuple[dict, str]]:
    """Each call of a write tool, and its result, read without the product's own parser."""
    tools = airline_policy(folder).tools
    waiting = []
    for message in task["messages"]:
        if message["role"] == "assistant":
            waiting = list(message.get("tool_calls") or [])
        elif message["role"] == "tool":
            # Ids repeat within some runs, so only the latest turn's calls are searched.
            call = next(call for call in waiting if call["id"] == message["tool_call_id"])
            waiting.remove(call)
            tool = tools.get(call["function"]["name"])
            if tool and tool.kind == "write":
                yield call, message["content"] or ""


def _asking_for(calls: list[dict]) -> list[dict]:
    return [{"role": "assistant", "content": "", "tool_calls": calls}]


def writes(task: dict, folder: Path) -> list[dict]:
    return _asking_for([call for call, _ in _writes(task, folder)])


def successful_writes(task: dict, folder: Path) -> list[dict]:
    made = _writes(task, folder)
    return _asking_for([call for call, result in made if not result.startswith("Error")])


def agentevals_unordered(given=every_call) -> Flags:
    from agentevals.trajectory.match import create_trajectory_match_evaluator

    evaluator = create_trajectory_match_evaluator(trajectory_match_mode="unordered")

    def differ(a: str, b: str, task: str, folder: Path) -> bool:
        reference, outputs = (given(transcripts(name, folder)[task], folder) for name in (a, b))
        return not evaluator(outputs=outputs, reference_outputs=reference)["score"]

    return differ


def neither_wrote(a: str, b: str, task: str, folder: Path) -> bool:
    made = (successful_writes(transcripts(name, folder)[task], folder) for name in (a, b))
    return not any(messages[0]["tool_calls"] for messages in made)


def main() -> None:
    methods = {
        "shadowlane, effects": effects_differ,
        "agentevals, every call": agentevals_unordered(every_call),
        "agentevals, the writes": agentevals_unordered(writes),
        "agentevals, the successful writes": agentevals_unordered(successful_writes),
        "(pairs with no successful write)": neither_wrote,
    }
    print(f"{'runs':8}{'method':36}{'both succeeded':>22}{'only one succeeded':>22}")
    for folder in [*map(Path, sys.argv[1:])] or [RUNS, RETAIL]:
        for method, flags in methods.items():
            rows = [flagged(flags, names, folder).values() for names in families(folder).values()]
            sums = (map(sum, zip(*column, strict=True)) for column in zip(*rows, strict=True))
            cells = [f"{hits} of {total} ({hits / max(total, 1):.1%})" for hits, total in sums]
            print(f"{folder.name:8}{method:36}{cells[0]:>22}{cells[1]:>22}", flush=True)


if __name__ == "__main__":
    main()
