"""The tutorial's traffic: `python customers.py URL COUNT` asks for that many refunds."""

import random
import sys
import time

import httpx
import tenacity


@tenacity.retry(stop=tenacity.stop_after_delay(60), wait=tenacity.wait_fixed(0.5), reraise=True)
def wait_for(client: httpx.Client) -> None:
    """The servers may have been started a moment ago."""
    client.get("/healthz").raise_for_status()


if __name__ == "__main__":
    url, count = sys.argv[1], int(sys.argv[2])
    with httpx.Client(base_url=url, timeout=30) as client:
        wait_for(client)
        for order in random.sample(range(1_000_000), count):
            asked = {"message": f"Please refund order {order}."}
            reply = client.post("/chat", json=asked).raise_for_status().json()
            time.sleep(0.02)
    print(f"Customers served: {count}. The last one was told: {reply['answer']}")
