"""A scripted agent that looks an order up and refunds it. FLAW says what it gets wrong."""

import asyncio
import json
import os
import random

import dryrun

FLAW = os.environ.get("FLAW", "")


@dryrun.read
def get_order(order: str) -> dict:
    return {"order": order, "total": 20, "status": "delivered"}


@dryrun.write
def refund(order: str, amount: float) -> dict:
    return {"status": "refunded"}


async def chat(scope, receive, send):
    if scope["type"] != "http":
        return
    body = json.loads((await receive())["body"])
    if log := os.environ.get("REPLAY_LOG"):
        with open(log, "a") as file:
            file.write(f"{os.environ['SHADOWLANE_VERSION']} {body['order']}\n")
    await asyncio.sleep(float(os.environ.get("SLEEP", 0)))
    dryrun.turn(model="gpt-4o", input_tokens=1000 if FLAW == "wordy" else 100, output_tokens=10)
    amount = get_order(body["order"])["total"]
    if FLAW == "curious":
        get_order("another")
    if FLAW == "double" or body["language"] == FLAW or random.random() < _noise():
        amount *= 2
    if FLAW != "forgetful":
        refund(body["order"], amount)
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b'{"answer": "It is refunded."}'})


def _noise():
    return float(os.environ.get("NOISE", 0))


app = dryrun.Middleware(chat)
