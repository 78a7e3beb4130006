"""Scripted providers that ScriptedModel does not serve, and a way to try a client in shadow."""

import gzip
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dryrun
from dryrun.runtime._recorder import Recorder, recording
from harness.processes import clean_environment
from shadow_core.wire import EVENT_STREAM, as_event_stream

# Each model says "Looking", asks for get_order(id="A1"), and reports 10 tokens in and 5 out.
TURN = ["Looking", [["get_order", {"id": "A1"}]], 10, 5, None, False]
MESSAGES = [{"role": "user", "content": "Where is A1?"}]
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "scripted",
    "AWS_SECRET_ACCESS_KEY": "scripted",
    "AWS_DEFAULT_REGION": "us-east-1",
    "NO_GCE_CHECK": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}

_USE = {"toolUseId": "t1", "name": "get_order"}
_USAGE = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
CONVERSE = {
    "output": {
        "message": {
            "role": "assistant",
            "content": [{"text": "Looking"}, {"toolUse": _USE | {"input": {"id": "A1"}}}],
        }
    },
    "stopReason": "tool_use",
    "usage": _USAGE,
    "metrics": {"latencyMs": 1},
}
CONVERSE_EVENTS = [
    {"messageStart": {"role": "assistant"}},
    {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Look"}}},
    {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "ing"}}},
    {"contentBlockStop": {"contentBlockIndex": 0}},
    {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": _USE}}},
    {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": '{"id":'}}}},
    {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": '"A1"}'}}}},
    {"contentBlockStop": {"contentBlockIndex": 1}},
    {"messageStop": {"stopReason": "tool_use"}},
    {"metadata": {"usage": _USAGE, "metrics": {"latencyMs": 1}}},
]
_TOOL_USE = {"type": "tool_use", "id": "t1", "name": "get_order", "input": {"id": "A1"}}
MESSAGE = {
    "id": "msg_own",
    "type": "message",
    "role": "assistant",
    "model": "claude-sonnet-4-5",
    "content": [{"type": "text", "text": "Looking"}, _TOOL_USE],
    "stop_reason": "tool_use",
    "usage": {"input_tokens": 10, "output_tokens": 5},
    "container": {"id": "container_own", "expires_at": "2030-01-01T00:00:00Z"},
}
_MESSAGE_EVENTS = [
    {"type": "message_start", "message": MESSAGE | {"content": [], "stop_reason": None}},
    {"type": "content_block_start", "index": 0, "content_block": MESSAGE["content"][0]},
    {"type": "content_block_stop", "index": 0},
    {"type": "content_block_start", "index": 1, "content_block": _TOOL_USE},
    {"type": "content_block_stop", "index": 1},
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 5}},
    {"type": "message_stop"},
]
_CALLS = [{"function": {"name": "get_order", "arguments": {"id": "A1"}}}]
_DONE = {"done": True, "done_reason": "stop", "prompt_eval_count": 10, "eval_count": 5}


def _ollama(text, calls=None, **more):
    message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
    return {"model": "qwen3", "message": message, "done": False} | more


OLLAMA_LINES = [_ollama("Look"), _ollama("ing", _CALLS), _ollama("", **_DONE)]


def event_stream(events, wrapped=False):
    lines = b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)
    return as_event_stream(lines, wrapped)


def _reply(path, body):
    """A JSON value, or a content type and a body."""
    if path.endswith("/converse"):
        return CONVERSE
    if path.endswith("/converse-stream"):
        return EVENT_STREAM, event_stream(CONVERSE_EVENTS)
    if path.endswith("/invoke-with-response-stream"):
        return EVENT_STREAM, event_stream(_MESSAGE_EVENTS, wrapped=True)
    if path.endswith(("/invoke", "/messages")):
        done = {"content": [{"type": "text", "text": "Shipped"}], "stop_reason": "end_turn"}
        return MESSAGE | (done if b"tool_result" in body else {})
    if path == "/api/chat" and json.loads(body).get("stream") is False:
        return _ollama("Looking", _CALLS, **_DONE)
    if path == "/api/chat":
        return "application/x-ndjson", "".join(json.dumps(x) + "\n" for x in OLLAMA_LINES).encode()
    if path == "/api/embed":
        return {"embeddings": [[0.1]]}
    if path == "/":
        result = "<AssumeRoleResponse><AssumeRoleResult/></AssumeRoleResponse>"
        return "text/xml", result.encode()
    return {"access_token": "t", "expires_in": 3600} if "token" in path else {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.server.seen.append(self.path)
        body = self.rfile.read(int(self.headers.get("content-length") or 0))
        reply = _reply(self.path.partition("?")[0], body)
        is_stream = isinstance(reply, tuple)
        kind, out = reply if is_stream else ("application/json", json.dumps(reply).encode())
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("connection", "close")
        if is_stream:
            self.send_header("transfer-encoding", "chunked")
            pieces = [out[at : at + 50] for at in range(0, len(out), 50)]
            out = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])
        else:
            if "gzip" in self.headers.get("accept-encoding", ""):
                self.send_header("content-encoding", "gzip")
                out = gzip.compress(out)
            self.send_header("content-length", str(len(out)))
        self.end_headers()
        self.wfile.write(out)

    def log_message(self, *_):
        pass


def try_clients(clients):
    """In the shadow process: call each client with the providers' URL, and print what happened."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    outcomes = {}
    for name, client in clients.items():
        dryrun.instrument(model_endpoints=[f"http://127.0.0.1:{server.server_port}"])
        server.seen, error = [], None
        with recording(Recorder(name)) as recorder:
            try:
                client(f"http://127.0.0.1:{server.server_port}")
            except Exception as raised:
                error = str(raised)
        run = recorder.close()
        turns = [
            [
                turn.text,
                [[asked.tool, asked.arguments] for asked in turn.asked],
                *(turn.input_tokens, turn.output_tokens, turn.error, turn.cut_short),
            ]
            for turn in run.turns
        ]
        blocked = [each.kind for each in run.blocked]
        outcomes[name] = {
            "sent": len(server.seen),
            "turns": turns,
            "blocked": blocked,
            "error": error,
        }
    print(json.dumps(outcomes))


def outcomes_of(module):
    done = subprocess.run(
        [sys.executable, "-m", module],
        env=clean_environment({"SHADOWLANE_MODE": "shadow", **OFFLINE}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "dryrun failed" not in done.stderr
    return json.loads(done.stdout.splitlines()[-1])
