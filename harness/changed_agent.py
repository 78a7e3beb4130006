"""An agent whose candidate has eight changes. FAULT says what makes it refund too much."""

import datetime
import json
import os
import random

import httpx

import dryrun
from harness.eight_changes import PATH, changes_in, request

IS_NEW = bool(os.environ.get("FAULT"))

dryrun.instrument()
if os.environ.get("FAULT") == "deaf":  # like a `dryrun` that does not know how to put back
    dryrun.integrations.models._outgoing.rewritten = lambda *_: None


@dryrun.write
def refund(order: str, amount: float) -> dict:
    return {"status": "refunded"}


if IS_NEW:

    @dryrun.write
    def send_coupon(order: str) -> None:
        pass


def _scripted(sent: httpx.Request) -> httpx.Response:
    is_hasty = "hasty" in changes_in(json.loads(sent.content)) and os.environ["FAULT"] != "code"
    amount = 200 if is_hasty and random.random() < 0.9 else 20
    usage = {"prompt_tokens": len(sent.content) // 4, "completion_tokens": 1}
    choice = {"message": {"role": "assistant", "content": str(amount)}, "finish_reason": "stop"}
    return httpx.Response(200, json={"choices": [choice], "usage": usage})


_client = httpx.AsyncClient(transport=httpx.MockTransport(_scripted))


async def chat(scope, receive, send):
    if scope["type"] != "http":
        return
    order = json.loads((await receive())["body"])["order"]
    body = request(IS_NEW, order, f"It is {datetime.datetime.now().isoformat()}\n")
    if IS_NEW:
        body["messages"][0]["content"] += f"\nCopy ann@example.com on order {order}."
    reply = (await _client.post(f"http://127.0.0.1:9{PATH}", json=body)).json()
    amount = int(reply["choices"][0]["message"]["content"])
    refund(order, amount * 10 if os.environ.get("FAULT") == "code" else amount)
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b'{"answer": "It is refunded."}'})


app = dryrun.Middleware(chat)
