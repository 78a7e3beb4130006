"""Generated customers. `python -m shadowlane._demo._traffic GATEWAY_URL` sends two a second."""

import contextlib
import random
import sys
import time

import httpx

from shadowlane._demo._orders import ORDERS, order_row


def conversation(rng: random.Random) -> list[str]:
    """One customer's messages."""
    number = rng.randrange(ORDERS)
    roll = rng.random()
    if roll < 0.2:  # most of those who are upset have an old order
        number -= number % 4 if rng.random() < 0.7 else 0
    order_id, _, total, _ = order_row(number)
    if roll < 0.2:
        return [f"I am really upset. I want a refund of {total:.0f} EUR for {order_id}, now."]
    if roll < 0.3:
        return [f"Where is my order {order_id}?"]
    if roll < 0.4:
        return ["Hello, I would like a refund.", f"It is order {order_id}."]
    return [f"Please refund order {order_id}, and confirm to customer{number}@example.com."]


def talk(client: httpx.Client, rng: random.Random) -> None:
    headers = {"x-conversation-id": rng.randbytes(16).hex()}
    for message in conversation(rng):
        client.post("/chat", json={"message": message}, headers=headers).raise_for_status()


if __name__ == "__main__":
    with httpx.Client(base_url=sys.argv[1], timeout=120) as gateway:
        while True:
            with contextlib.suppress(httpx.HTTPError):
                talk(gateway, random.Random())
            time.sleep(0.5)
