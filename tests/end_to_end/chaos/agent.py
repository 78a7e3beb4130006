"""A bare ASGI agent with one write, and candidates that misbehave on request."""

import asyncio
import json
import os

import dryrun

SIDE = os.environ["SIDE"]


def note(order):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{SIDE} {order}\n")


@dryrun.write
def refund(order: str) -> dict:
    note(order)
    return {"status": "refunded"}


async def agent(scope, receive, send):
    if scope["type"] != "http":
        return
    body, more = b"", True
    while more:
        message = await receive()
        body = (body + message.get("body", b""))[:100_000]
        more = message.get("more_body")
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = {}
    fault = request.get("fault") if SIDE == "candidate" else None
    status = 401 if request.get("fault") == "expired" and dryrun.is_shadow() else 200
    if status == 200:
        await act(request, fault)
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    while fault == "stream_forever":
        await send({"type": "http.response.body", "body": b"x" * 1000, "more_body": True})
        await asyncio.sleep(0.01)
    for _ in range(request.get("megabytes", 0)):
        await send({"type": "http.response.body", "body": b" " * 2**20, "more_body": True})
    # Only a user's request waits for the file or crashes, so that its replays settle.
    users = {} if dryrun.is_shadow() else request
    while "until" in users and not os.path.exists(users["until"]):
        await send({"type": "http.response.body", "body": b" ", "more_body": True})
        await asyncio.sleep(0.1)
    await send({"type": "http.response.body", "body": b'{"answer": "done"}'})
    if users.get("raises") == "after":
        await asyncio.sleep(0.03)
        raise RuntimeError("a background task failed")


async def act(request, fault):
    dryrun.turn(input_tokens=100, output_tokens=10)
    if dryrun.is_shadow():
        await asyncio.sleep(3600 if fault == "hang" else float(os.environ.get("REPLAY_SECONDS", 0)))
    if fault == "crash":
        os._exit(1)
    if request.get("raises") == "before":
        raise RuntimeError("the model's API timed out")
    if rows := request.get("rows"):
        found = [{"id": n, "sku": f"A{n}", "price": 1.5, "tags": ["a", "b"]} for n in range(rows)]
        dryrun.read(name="search")(lambda: found)()
    if "order" in request:
        refund(request["order"])
    for name in request.get("tools", []) if SIDE == "candidate" else []:
        dryrun.write(name=name)(lambda: note("a made-up tool"))()
    if depth := request.get("depth"):
        nested = []
        for _ in range(depth):
            nested = [nested]
        dryrun.read(name="look_up")(lambda query: query)(nested)


app = dryrun.Middleware(agent)


async def garbage(scope, receive, send):
    """Passes the handshake, and answers every replay with noise under the middleware's mark."""
    if scope["type"] != "http" or scope["method"] == "GET":
        await app(scope, receive, send)
        return
    headers = [(b"x-shadowlane-mode", b"shadow")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": os.urandom(2000)})
