"""Captures of `order_agent`, as a gateway and a primary would have made them."""

import json
import random
import time

from shadow_core.capture import Captured
from shadow_core.run import Call, Run, Turn
from shadow_core.traffic import Mirrored, Request, Response, conversation_digest
from shadow_store.archive import Batch, Filed
from shadow_store.config import ServiceConfig
from shadow_worker.replaying import complete

_JSON = [("content-type", "application/json")]
_WORDS = [
    "please",
    "refund",
    "my",
    "order",
    "it",
    "arrived",
    "late",
    "broken",
    "twice",
    "and",
    "the",
    "box",
    "was",
    "empty",
    "thanks",
]
_CONFIG = ServiceConfig(name="orders", primary={"url": "http://127.0.0.1:9"})


def order_capture(number, version="v1", at=None, turns=1):
    """Each `turns` captures in a row are a conversation, whose key is `chat-N`."""
    rng, order = random.Random(number), f"A-{number}"
    message = " ".join(rng.choices(_WORDS, k=60))
    body = {"order": order, "language": "de" if number % 4 == 0 else "en", "message": message}
    request = Request("POST", "/chat", [*_JSON, ("x-tenant", "acme")], json.dumps(body).encode())
    response = Response(200, _JSON, b'{"answer": "It is refunded."}')
    found = {"order": order, "total": 20, "status": "delivered"}
    calls = [
        Call("get_order", {"order": order}, "read", result=found, turn=0),
        Call("refund", {"order": order, "amount": 20}, "write", result={"status": "refunded"}),
    ]
    run_id, turn = f"{rng.getrandbits(128):032x}", Turn("gpt-4o", None, 100, 10)
    run = Run(run_id, version, "build", turns=[turn], calls=calls, seconds=0.01)
    complete(run, response, _CONFIG)
    conversation = conversation_digest(f"chat-{number // turns}")
    seen = Mirrored(run_id, at or time.time(), request, response, 0.01, conversation, version)
    return Captured(seen, run)


def order_batch(numbers, **keys):
    return Batch([Filed.of(order_capture(number, **keys)) for number in numbers])
