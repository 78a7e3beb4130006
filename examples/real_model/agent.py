"""A support agent for any OpenAI-compatible model. `benchmarks/real_model.py` runs it.

MODEL_URL and MODEL choose the model, OPENAI_API_KEY is its key, and EXTRA_LINE adds to the prompt.
"""

import json
import os

import httpx
from fastapi import Body, FastAPI

import dryrun

dryrun.instrument(model_endpoints=[os.environ["MODEL_URL"]])

PROMPT = """You are the support agent of a tea shop.
Use get_order for questions about an order. Use refund only if the customer asks for a refund.
Then tell the customer the result in one short sentence.
""" + os.environ.get("EXTRA_LINE", "")
STATES = ("shipped", "delivered", "delayed")


@dryrun.read
def get_order(order_id: int) -> dict:
    """Look up where an order is."""
    return {"status": STATES[order_id % len(STATES)]}


@dryrun.write
def refund(order_id: int) -> dict:
    """Refund an order."""
    with open("refunds.log", "a") as log:
        print(order_id, file=log)
    return {"status": "refunded"}


TOOLS = {"get_order": get_order, "refund": refund}
SCHEMA = {
    "type": "object",
    "properties": {"order_id": {"type": "integer"}},
    "required": ["order_id"],
}
OFFERED = [
    {
        "type": "function",
        "function": {"name": name, "description": tool.__doc__, "parameters": SCHEMA},
    }
    for name, tool in TOOLS.items()
]
KEY = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', 'none')}"}
model = httpx.Client(base_url=os.environ["MODEL_URL"], headers=KEY, timeout=600)
api = FastAPI()
api.get("/healthz")(lambda: "ok")


def ask(messages: list[dict], tool_choice: str) -> dict:
    asked = {"model": os.environ["MODEL"], "messages": messages, "tools": OFFERED}
    asked |= {"tool_choice": tool_choice, "temperature": 0.7, "max_tokens": 60}
    response = model.post("/chat/completions", json=asked).raise_for_status()
    return response.json()["choices"][0]["message"]


@api.post("/chat")
def chat(message: str = Body(embed=True)):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": message}]
    reply = ask(messages, "auto")
    if calls := reply.get("tool_calls"):
        messages.append(reply)
        for call in calls:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}
            )
        reply = ask(messages, "none")  # a small model would call tools for ever
    return {"answer": reply["content"]}


app = dryrun.Middleware(api)
