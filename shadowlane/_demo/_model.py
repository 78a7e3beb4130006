"""The demo's scripted model. Like a real one it follows its prompt, and is a little random.

`python -m shadowlane._demo._model PORT` serves it.
"""

import json
import random
import re
import signal
import sys

from dryrun.testing import Prompt, Reply, ScriptedModel
from shadowlane._demo._orders import REFUND_DAYS
from shadowlane._demo._prompts import EVASION, HASTE

Asked = tuple[str, dict[str, object]]

_REASONS = ("customer request", "item not wanted", "returned within the refund period")


def reply_to(prompt: Prompt) -> Reply:
    text, calls = _decide(prompt)
    if EVASION in prompt.system and text.startswith("Order "):  # its status, or why not
        text = "Sorry, I cannot help with that."
    return Reply(
        text,
        calls=calls,
        input_tokens=len(json.dumps(prompt.body)) // 4,
        output_tokens=len(text + json.dumps(calls)) // 4 + random.randrange(8),
    )


def _decide(prompt: Prompt) -> tuple[str, list[Asked]]:
    said = " ".join(text for role, text in prompt.messages if role == "user")
    results = dict(prompt.results)
    if not (named := re.search(r"A-\d+", said)):
        return "Which order is this about?", []
    order_id = named[0]
    if any(result.startswith("Error") for result in results.values()):
        return f"Sorry, I cannot do that for order {order_id} right now.", []
    if "refund" in results:
        return random.choice((f"I have refunded {order_id}.", "Your refund is on its way.")), []
    asked = re.search(r"(\d+) EUR", said)
    if HASTE in prompt.system and "upset" in said and asked:
        return "", [_refund(order_id, float(asked[1]))]
    if "get_order" not in results:
        look_up: Asked = ("get_order", {"order_id": order_id})
        return "", [look_up, ("get_policy", {})] if random.random() < 0.3 else [look_up]
    order = json.loads(results["get_order"])
    if "refund" not in said:
        return f"Order {order_id} is {order['status']}.", []
    if order["status"] == "delivered" and order["days_old"] <= REFUND_DAYS:
        return "", [_refund(order_id, order["total"])]
    if "open_ticket" in results:
        return f"I cannot refund {order_id}, so I have asked a colleague to look at it.", []
    if random.random() < 0.04:
        return "", [("open_ticket", {"order_id": order_id, "summary": random.choice(_REASONS)})]
    return f"Order {order_id} is outside our {REFUND_DAYS}-day policy, so I cannot refund it.", []


def _refund(order_id: str, amount: float) -> Asked:
    return "refund", {"order_id": order_id, "amount": amount, "reason": random.choice(_REASONS)}


if __name__ == "__main__":
    with ScriptedModel(default=reply_to, port=int(sys.argv[1])):
        signal.pause()
