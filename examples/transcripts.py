"""The guides' transcripts: `python transcripts.py CHANGE` writes them where it is run.

`v7.jsonl` and `v7-again.jsonl` hold 250 runs of a refund agent. In `v8.jsonl` it has the change.
`tools.yaml` says which tools write.
"""

import argparse
import json
from pathlib import Path

CHANGES = ("overpays", "rounds-up", "apologises", "merges")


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


def run_with_two_writes(number: int, change: str | None) -> dict[str, object]:
    """Every fourth order is cancelled. With the change, one tool does both jobs."""
    order, action = 1000 + number, "refund" if number % 4 else "cancel"
    arguments: dict[str, object] = {"id": order} | ({"amount": 20.0} if action == "refund" else {})
    tool, offered = action, ["refund", "cancel"]
    if change:
        tool, offered, arguments = "update_order", ["update_order"], {"action": action} | arguments
    messages = [
        {"role": "user", "content": f"Please {action} order {order}."},
        *call(tool, arguments, {"ok": True}),
        {"role": "assistant", "content": "That is done."},
    ]
    tools = [{"type": "function", "function": {"name": name}} for name in offered]
    return {"id": f"ticket-{number}", "messages": messages, "tools": tools}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("change", choices=CHANGES)
    chosen = parser.parse_args().change
    make = run_with_two_writes if chosen == "merges" else run
    for name, change in {"v7": None, "v7-again": None, "v8": chosen}.items():
        lines = (json.dumps(make(number, change)) + "\n" for number in range(250))
        Path(f"{name}.jsonl").write_text("".join(lines))
    Path("tools.yaml").write_text("tools: {get_order: read, refund: write}\n")
