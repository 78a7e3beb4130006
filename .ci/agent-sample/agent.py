"""A small WSGI agent that needs nothing but the agent install. `python agent.py` serves it."""

import json
import os
from pathlib import Path
from wsgiref.simple_server import make_server

import httpx

import dryrun

dryrun.instrument()


@dryrun.write
def refund(order_id: str) -> dict:
    Path("refunded.txt").write_text(order_id)
    return {"status": "refunded"}


def answer(question):
    url = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:9/v1") + "/chat/completions"
    messages = [{"role": "user", "content": question}]
    while True:
        response = httpx.post(url, json={"model": "scripted", "messages": messages})
        message = response.json()["choices"][0]["message"]
        if not message.get("tool_calls"):
            return message["content"]
        messages.append(message)
        for call in message["tool_calls"]:
            result = json.dumps(refund(**json.loads(call["function"]["arguments"])))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def chat(environ, start_response):
    body = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    text = answer(body["message"])
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [text.encode()]


app = dryrun.WSGIMiddleware(chat)

if __name__ == "__main__":
    with make_server("127.0.0.1", 0, app) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
