"""A scripted model for the examples, so that they need no API key.

Asked for the model `generous`, it refunds every order, which gives Shadowlane something to find.
"""

import re
import threading

from dryrun.testing import Prompt, Reply, ScriptedModel


def answer(prompt: Prompt) -> Reply | str:
    if prompt.results:
        return ". ".join(sorted(result for _, result in prompt.results)) + "."
    named = re.findall(r"A\d", prompt.user)
    if "billing team" in prompt.system:
        return Reply(calls=[("refund", {"order_id": order}) for order in named])
    if "refund" not in prompt.user.lower():
        return Reply(calls=[("get_order", {"order_id": order}) for order in named])
    # Only the conversation's history says which order is the late one.
    history = " ".join(text for role, text in prompt.messages if role == "assistant")
    orders = re.findall(r"A\d" if prompt.model == "generous" else r"A\d(?= is late)", history)
    if not orders:
        return "Which order do you mean?"
    return Reply(calls=[("ask_billing", {"input": f"Refund {' and '.join(orders)}"})])


if __name__ == "__main__":
    with ScriptedModel(default=answer, port=9000):
        threading.Event().wait()
