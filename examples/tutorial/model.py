"""The tutorial's scripted model: `python model.py PORT`.

It looks an order up before a refund only if its instructions tell it to.
"""

import json
import re
import sys
import threading

from dryrun.testing import Prompt, Reply, ScriptedModel


def answer(prompt: Prompt) -> Reply | str:
    order = {"order_id": int(re.findall(r"\d+", prompt.user)[0])}
    results = dict(prompt.results)
    if "refund" in results:
        return "I have refunded your order."
    if "get_order" in results:
        if json.loads(results["get_order"])["days_old"] > 30:
            return "That order is too old for a refund."
    elif "look the order up" in prompt.system.lower():
        return Reply(calls=[("get_order", order)])
    return Reply(calls=[("refund", order)])


if __name__ == "__main__":
    with ScriptedModel(default=answer, port=int(sys.argv[1])):
        threading.Event().wait()
