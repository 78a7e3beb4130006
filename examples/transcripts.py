"""The guides' transcripts: `python transcripts.py CHANGE` writes them where it is run.

`v7.jsonl` and `v7-again.jsonl` hold 250 runs of a refund agent. In `v8.jsonl` it has the change.
`tools.yaml` says which tools write.
"""

import argparse
import json
from pathlib import Path

CHANGES = ("overpays", "rounds-up", "apologises")


def call(tool: str, arguments: object, result: object) -> list[dict[str, object]]:
    asked = {"id": tool, "function": {"name": tool, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": tool, "content": json.dumps(result)},
    ]


def run(number: int, change: str | None) -> dict[str, object]:
    order, amount, answer = 1000 + number, 20.0, "I have refunded your order."
    if change == "rounds-up":
        amount = 20.01
    elif change == "overpays" and number % 5 == 0:
        amount = 2000
    elif change == "apologises" and number % 5 == 0:
        answer = "Sorry, I cannot help with that."
    messages = [
        {"role": "user", "content": f"Please refund order {order}."},
        *call("get_order", {"id": order}, {"id": order, "total": 20}),
        *call("refund", {"id": order, "amount": amount}, {"ok": True}),
        {"role": "assistant", "content": answer},
    ]
    return {"id": f"ticket-{number}", "messages": messages}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("change", choices=CHANGES)
    for name, change in {"v7": None, "v7-again": None, "v8": parser.parse_args().change}.items():
        lines = (json.dumps(run(number, change)) + "\n" for number in range(250))
        Path(f"{name}.jsonl").write_text("".join(lines))
    Path("tools.yaml").write_text("tools: {get_order: read, refund: write}\n")
