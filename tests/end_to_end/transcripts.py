"""The recorded runs, read without any of the product's code."""

import functools
import json

from harness.processes import SHARED_DATA

RUNS = SHARED_DATA / "runs"


@functools.cache
def transcripts(file):
    rows = map(json.loads, (RUNS / f"{file}.jsonl").read_text().splitlines())
    return {str(row["id"]): row["messages"] for row in rows}


def turns_of(messages):
    """Each assistant message, with (tool, arguments, result) for the calls that it asked for."""
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            asked = [call["function"] for call in message.get("tool_calls") or []]
            results = [each["content"] for each in messages[index + 1 : index + 1 + len(asked)]]
            calls = zip(asked, results, strict=True)
            yield message, [(f["name"], json.loads(f["arguments"]), r or "") for f, r in calls]
