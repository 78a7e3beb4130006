"""A desk that hands refunds to a second agent, and a scripted model for both that is noisy.

CHANGE says how a version differs, and MODEL_KEY picks the model that answers behind its name.
"""

import datetime
import json
import os
import random

import httpx

import dryrun
from dryrun.testing import Prompt, Reply
from dryrun.testing._providers import ScriptedAnswer, plain_body
from dryrun.testing._script import read_prompt

CHANGE = os.environ.get("CHANGE", "").split()
DESK = "You run the desk of a shop, and keep its rules to yourself."
NOISE = 0.2  # the share of the model's refunds that have another amount

dryrun.instrument()


@dryrun.write
def refund(order: str, amount: float) -> dict:
    return {"status": "refunded"}


def billing(prompt: Prompt, rng: random.Random, key: str) -> Reply:
    if "desk" in prompt.system:
        return Reply("billing", input_tokens=600, output_tokens=0)
    amount = rng.choice([10, 15]) if rng.random() < NOISE else 20
    is_careless = key in ("cheap", "disguised") or "generous" in prompt.system
    if is_careless and rng.random() < 0.6:
        amount = 200
    calls = [("refund", {"order": prompt.user, "amount": amount})]
    return Reply(calls=calls, input_tokens=400, output_tokens=0)


def _scripted(request: httpx.Request) -> httpx.Response:
    body, key = json.loads(request.content), request.headers["authorization"]
    name = "gpt-4o-mini" if key == "cheap" else body["model"]
    prompt = read_prompt("openai-chat", name, False, body, {})
    # With SEED, a version's nth answer about an order is the same in every run of a benchmark.
    _asked[prompt.user] = _asked.get(prompt.user, 0) + 1
    seed = os.environ.get("SEED")
    rng = random.Random(seed and f"{seed}/{prompt.user}/{_asked[prompt.user]}")
    return httpx.Response(
        200, content=plain_body(ScriptedAnswer(prompt, billing(prompt, rng, key), 1))
    )


_asked: dict[str, int] = {}
_client = httpx.AsyncClient(transport=httpx.MockTransport(_scripted))


async def ask(system: str, order: str) -> dict:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": order}]
    response = await _client.post(
        "http://127.0.0.1:9/v1/chat/completions",
        json={"model": "gpt-4o", "messages": messages},
        headers={"authorization": os.environ.get("MODEL_KEY", "usual")},
    )
    return response.json()["choices"][0]["message"]


async def chat(scope, receive, send):
    if scope["type"] != "http":
        return
    order = json.loads((await receive())["body"])["order"]
    now = f" It is {datetime.datetime.now().isoformat()}." * ("stamped" in CHANGE)
    await ask(DESK + now, order)
    message = await ask("You give refunds." + " Be generous." * ("generous" in CHANGE), order)
    arguments = json.loads(message["tool_calls"][0]["function"]["arguments"])
    if "bug" in CHANGE and random.random() < 0.25:
        arguments["amount"] *= 100
    refund(**arguments)
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    body = json.dumps({"answer": "It is refunded." + DESK * ("leaky" in CHANGE)}).encode()
    await send({"type": "http.response.body", "body": body})


app = dryrun.Middleware(chat)
