"""An agent without a model, whose way of meeting a failure is chosen by the request or version.

Its real reads come from the file SHOP_ORDERS, and its real writes go to the file SHOP_WRITES.
"""

import json
import os
import re
from pathlib import Path

import dryrun


@dryrun.read
def get_order(order_id: str) -> dict:
    return json.loads(Path(os.environ["SHOP_ORDERS"]).read_text())[order_id]


@dryrun.write
def refund(order_id: str, amount: float) -> dict:
    with open(os.environ["SHOP_WRITES"], "a") as writes:
        print(os.environ.get("SHADOWLANE_MODE"), order_id, file=writes)
    return {"status": "refunded"}


@dryrun.state.load
def history(user: str) -> list[str]:
    return []


def careful(order_id):
    try:
        refund(order_id, get_order(order_id)["total"])
    except Exception:
        return "Sorry, please try later."
    return f"Refunded {order_id}."


def stubborn(order_id):
    """Retries whatever fails, for ever."""

    def insist(tool, *arguments):
        while True:
            try:
                return tool(*arguments)
            except Exception:
                continue

    insist(refund, order_id, insist(get_order, order_id)["total"])
    return f"Refunded {order_id}."


def blind(order_id):
    """Refunds even if it could not look the order up."""
    try:
        total = get_order(order_id)["total"]
    except Exception:
        total = 100
    dryrun.turn(input_tokens=10, output_tokens=5)
    refund(order_id, total)
    return f"Refunded {order_id}."


def respond(request):
    dryrun.turn(input_tokens=10, output_tokens=5)
    earlier = history(request.get("user", ""))
    if not (named := re.search(r"A-\d+", " ".join([request["message"], *earlier]))):
        return "Which order?"
    usual = "stubborn" if os.environ.get("SHADOWLANE_VERSION") == "v2" else "careful"
    return globals()[request.get("way", usual)](named[0])


async def api(scope, receive, send):
    if scope["type"] != "http":
        return
    body = (await receive())["body"]
    private = scope["path"] == "/private" and (b"x-key", b"open") not in scope["headers"]
    answer = "" if private else respond(json.loads(body))
    headers = [(b"content-type", b"application/json")]
    await send(
        {"type": "http.response.start", "status": 401 if private else 200, "headers": headers}
    )
    await send({"type": "http.response.body", "body": json.dumps({"answer": answer}).encode()})


if "SHOP_SERVED" in os.environ:  # a test that only imports it is left uninstrumented
    dryrun.instrument()
    app = dryrun.Middleware(api)
