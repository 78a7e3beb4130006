"""An unlisted endpoint and a few talkative users, on a running service with default settings."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.processes import wait_for
from harness.service import Service

pytestmark = pytest.mark.slow

AGENT = """
import dryrun, httpx
from fastapi import FastAPI

dryrun.instrument()
api = FastAPI()

@api.post("/sessions")
def open_session(body: dict):
    return {"id": body["name"]}

@api.post("/chat")
def chat(body: dict):
    asked = {"model": "m", "messages": [{"role": "user", "content": body["text"]}]}
    reply = httpx.post("%s/chat/completions", json=asked).json()
    return {"answer": reply["choices"][0]["message"]["content"]}

app = dryrun.Middleware(api)
"""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.asked.append(self.rfile.read(int(self.headers["content-length"])))
        body = json.dumps({"choices": [{"message": {"content": "Hello"}}]}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def started(processes, endpoint, **config):
    (processes.folder / "talker.py").write_text(AGENT % endpoint.url)
    service = Service(processes, **config)
    service.env["PYTHONPATH"] = str(processes.folder)
    service.agents("talker:app").start()
    return service


def test_nothing_is_replayed_to_an_unlisted_endpoint_and_the_line_is_given(processes, endpoint):
    service = started(processes, endpoint)
    for number in range(3):
        service.client.post("/chat", json={"text": f"Refund {number}"}).raise_for_status()
    service.settle(3)
    line = f'model_endpoints: ["{endpoint.url}"]'
    wait_for(lambda: line in " ".join(service.verdict()["waiting_for"]), 20, 0.2)
    assert "model_endpoints" in service.cli("doctor", "-c", str(service.config_path)).stdout
    assert (service.verdict()["compared"], len(endpoint.asked)) == (0, 3)


def test_sessions_are_counted_and_not_the_requests_in_them_or_before_them(processes, endpoint):
    worker = {"reuse_turns": False, "conversation_idle": 5}
    service = started(processes, endpoint, model_endpoints=endpoint.url, worker=worker)
    for number in range(5):
        service.client.post("/sessions", json={"name": f"s{number}"}).raise_for_status()
    for number in range(9):
        body = {"session_id": f"s{number % 3}", "text": f"Order {number}"}
        service.client.post("/chat", json=body).raise_for_status()
    service.settle(14)
    verdict = wait_for(lambda: (v := service.verdict())["conversations"] >= 3 and v, 30, 0.2)
    assert (verdict["conversations"], verdict["compared"], verdict["coverage"]) == (3, 9, 1)
    assert "told apart by json:session_id" in " ".join(verdict["notes"])
    assert "json:session_id" in service.cli("doctor", "-c", str(service.config_path)).stdout
    assert len(endpoint.asked) == 3 * 9
