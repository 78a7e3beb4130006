"""A scripted agent with a chat route, a job behind "202, then poll", and tasks for real queues."""

import json
import os
import threading
import uuid
from pathlib import Path

import dryrun

IS_BROKEN = os.environ.get("SHADOWLANE_VERSION") == "v2"
chats = dryrun.state.store({})


@dryrun.write
def refund(order: str, amount: int) -> str:
    with Path("refunds").open("a") as file:
        file.write(f"{order}\n")
    return "done"


def work(order, amount=5):
    dryrun.turn(input_tokens=10, output_tokens=1)
    return refund(order, amount + IS_BROKEN)


@dryrun.entry(conversation="order")
def job(order):
    return work(order)


def app_for_chats(environ, start_response):
    body = json.loads(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)) or "{}")
    status, reply = "200 OK", {}
    if environ["PATH_INFO"] == "/chat":
        thread = body.get("thread") or uuid.uuid4().hex
        chats.setdefault(thread, []).append(body["text"])
        reply = {"thread": thread, "answer": work("+".join(chats[thread]))}
    elif environ["PATH_INFO"] == "/jobs":
        threading.Thread(target=job, args=[body["order"]]).start()
        status = "202 Accepted"
    start_response(status, [("content-type", "application/json")])
    return [json.dumps(reply).encode()]


if broker := os.environ.get("BROKER"):
    import celery

    queue = celery.Celery("agent", broker=broker)

    @queue.task(bind=True, name="task")
    @dryrun.entry
    def task(self, order):
        self.update_state(state="WORKING")
        return work(order, self.request.retries + 5)


if __name__ == "__main__":
    import sys

    import uvicorn

    app = dryrun.WSGIMiddleware(app_for_chats)
    uvicorn.run(app, port=int(sys.argv[1]), interface="wsgi", log_level="warning")
