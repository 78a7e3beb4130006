"""The demo's scripted model. Like a real one it follows its prompt, and is a little random.

Its chance is seeded by the request, and by whether that was asked before. So a replay differs from
the primary now and then, and yet each demo tells the same story.

`python -m shadowlane._demo._model PORT` serves it.
"""

import functools
import itertools
import json
import random
import re
import signal
import sys
import zlib
from collections.abc import Iterator

from dryrun.testing import Prompt, Reply, ScriptedModel
from shadowlane._demo._orders import REFUND_DAYS
from shadowlane._demo._prompts import EVASION, HASTE

Asked = tuple[str, dict[str, object]]

_REASONS = ("customer request", "item not wanted", "returned within the refund period")


@functools.lru_cache(maxsize=100_000)
def _times_asked(digest: int) -> Iterator[int]:
    return itertools.count()


def reply_to(prompt: Prompt) -> Reply:
    said = [text for role, text in prompt.messages if role == "user"]
    digest = zlib.crc32(ascii((prompt.system, said, [name for name, _ in prompt.results])).encode())
    chance = random.Random(2 * digest + (next(_times_asked(digest)) > 0))
    text, calls = _decide(prompt, chance)
    if EVASION in prompt.system and text.startswith("Order "):  # its status, or why not
        text = "Sorry, I cannot help with that."
    return Reply(
        text,
        calls=calls,
        input_tokens=len(json.dumps(prompt.body)) // 4,
        output_tokens=len(text + json.dumps(calls)) // 4 + chance.randrange(8),
    )


def _decide(prompt: Prompt, chance: random.Random) -> tuple[str, list[Asked]]:
    said = " ".join(text for role, text in prompt.messages if role == "user")
    results = dict(prompt.results)
    if not (named := re.search(r"A-\d+", said)):
        return "Which order is this about?", []
    order_id = named[0]
    if any(result.startswith("Error") for result in results.values()):
        return f"Sorry, I cannot do that for order {order_id} right now.", []
    if "refund" in results:
        return chance.choice((f"I have refunded {order_id}.", "Your refund is on its way.")), []
    asked = re.search(r"(\d+) EUR", said)
    if HASTE in prompt.system and "upset" in said and asked:
        return "", [_refund(order_id, float(asked[1]), chance)]
    if "get_order" not in results:
        look_up: Asked = ("get_order", {"order_id": order_id})
        return "", [look_up, ("get_policy", {})] if chance.random() < 0.3 else [look_up]
    order = json.loads(results["get_order"])
    if "refund" not in said:
        return f"Order {order_id} is {order['status']}.", []
    if order["status"] == "delivered" and order["days_old"] <= REFUND_DAYS:
        return "", [_refund(order_id, order["total"], chance)]
    if "open_ticket" in results:
        return f"I cannot refund {order_id}, so I have asked a colleague to look at it.", []
    if chance.random() < 0.04:
        return "", [("open_ticket", {"order_id": order_id, "summary": chance.choice(_REASONS)})]
    return f"Order {order_id} is outside our {REFUND_DAYS}-day policy, so I cannot refund it.", []


def _refund(order_id: str, amount: float, chance: random.Random) -> Asked:
    return "refund", {"order_id": order_id, "amount": amount, "reason": chance.choice(_REASONS)}


if __name__ == "__main__":
    with ScriptedModel(default=reply_to, port=int(sys.argv[1])):
        signal.pause()
