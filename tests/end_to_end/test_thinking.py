"""Claude's thinking in an agent's history. The provider is scripted, and checks each signature."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.processes import wait_for
from harness.service import Service

pytestmark = pytest.mark.slow


def signature(body, count):
    prefix = [body["system"], body["tools"], body["messages"][:count]]
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


def thinking_in(body):
    firsts = ((index, message["content"][0]) for index, message in enumerate(body["messages"]))
    return {i: b["signature"] for i, b in firsts if isinstance(b, dict) and "signature" in b}


def respond(body):
    if any(signed != signature(body, index) for index, signed in thinking_in(body).items()):
        error = {"type": "invalid_request_error", "message": "bound to a different conversation"}
        return 400, {"type": "error", "error": error}
    count, last = len(body["messages"]), body["messages"][-1]["content"]
    said = {"type": "text", "text": "Done."}
    if isinstance(last, str) and last.isdigit():
        cents = int(last) * (100 if "generous" in body["system"] and last == "13" else 1)
        said = {"type": "tool_use", "id": "toolu_1", "name": "refund", "input": {"cents": cents}}
    thought = {"type": "thinking", "thinking": "", "signature": signature(body, count)}
    usage = {"input_tokens": 9, "output_tokens": 9}
    content = {"content": [thought, said], "stop_reason": "end_turn", "usage": usage}
    return 200, {"type": "message", "role": "assistant", "model": "claude"} | content


@pytest.fixture
def claude():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status, answer = respond(body)
            server.asked.append((status, body))
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_both_sides_go_without_the_primarys_thinking_and_keep_their_own(processes, claude):
    env = {"CLAUDE_URL": f"http://127.0.0.1:{claude.server_port}/v1"}
    archive = {"archive": {"flush_every": 0.2}, "data_dir": str(processes.folder / "data")}
    service = Service(processes, mirror={"sample": 1}, **archive)
    service.env["SHADOWLANE_ARCHIVE_KEY"] = "7" * 64
    service.agents("tests.end_to_end.thinking_agent:app", env).start()

    def say(thread, text):
        seen = service.ledger()["seen"]
        service.client.post("/chat", json={"thread": thread, "text": text}).raise_for_status()
        service.settle(seen + 1, 40)

    for thread, cents in (("a", "50"), ("b", "13")):
        say(thread, "Hello")
        claude.asked.clear()
        say(thread, cents)
    # By now the build is known to refuse them. Only the primary sent the block of message 1.
    assert {status for status, _ in claude.asked} == {200}
    sent = sorted([*thinking_in(body)] for _, body in claude.asked)
    assert sent == [[], [], [1], [1, 3], [3], [3]]
    found = [each["comparison"]["candidate_diff"]["findings"] for each in service.comparisons()]
    key = "changed_effect:refund:cents"
    assert [[each["key"] for each in findings] for findings in found] == [[], [], [], [key]]

    wait_for(lambda: service.get("/v1/archive")["written"] >= 4, 60, 0.2)
    explained = service.cli("explain", key, "-c", str(service.config_path), "--json")
    assert "Be generous." in json.dumps(json.loads(explained.stdout)["causes"])
