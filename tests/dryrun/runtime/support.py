"""A stand-in for the hub, and the worker's side of the protocol."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest

from harness.processes import free_port, wait_for
from shadow_core.replay import REPLAY_PATH, Envelope, Replayed, RunBatch
from shadow_core.traffic import Request


class Sink:
    """An HTTP server on loopback that keeps what it is sent."""

    def __init__(self):
        self.requests = []  # method, path, headers, body
        self.statuses = []  # for the next replies; then 200
        self.open = threading.Event()
        self.open.set()
        sink = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def answer(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                sink.open.wait()
                status = sink.statuses.pop(0) if sink.statuses else 200
                if self.path.endswith("/moved"):
                    status = 307
                if status == 200:
                    sink.requests.append((self.command, self.path, self.headers, body))
                self.send_response(status)
                self.send_header("content-length", "0")
                if status == 307:
                    self.send_header("location", "/orders")
                self.end_headers()

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def runs(self):
        batches = (RunBatch.from_json(body) for *_, body in list(self.requests))
        return {run.id: run for batch in batches for run in batch.runs}

    def run(self, run_id):
        return wait_for(lambda: self.runs.get(run_id), every=0.01, what=f"run {run_id}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()


def sealed(target, body=b"", headers=(), method="POST", **options):
    return Envelope("replay", Request(method, target, list(headers), body), **options).seal()


def replayed(response):
    assert response.status_code == 200, response.text
    return Replayed.from_json(response.content)


def replay(client, target, **options):
    return replayed(client.post(REPLAY_PATH, content=sealed(target, **options)))


def caught(kind, function, *args):
    with pytest.raises(kind) as raised:
        function(*args)
    return raised.value


def steps(run):
    return [(call.tool, call.source) for call in run.calls]


@contextlib.contextmanager
def served_pair(processes, framework):
    """One of `served`'s agents as a live and a shadow process, with a hub and a ledger."""
    ledger = processes.folder / f"{framework}.ledger"
    ledger.touch()
    with Sink() as hub, contextlib.ExitStack() as stack:
        common = {"LEDGER": str(ledger), "SHADOWLANE_HUB": hub.url, "SHADOWLANE_VERSION": "v7"}
        started, clients = [], {}
        for mode in ("live", "shadow"):
            port, env = free_port(), common | {"SHADOWLANE_MODE": mode}
            agent = processes.python("-m", "tests.dryrun.runtime.served", framework, port, env=env)
            started.append((agent, port))
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=100)
            clients[mode] = stack.enter_context(client)
        for agent, port in started:
            agent.wait_for_port(port)
        yield SimpleNamespace(
            hub=hub,
            written=lambda: ledger.read_text().split(),
            live_process=started[0][0],
            **clients,
        )
