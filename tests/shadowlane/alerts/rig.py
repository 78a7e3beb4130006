"""A receiver on loopback, and the records that the tests send to it."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.processes import wait_for
from shadowlane.alerts._message import Message
from shadowlane.alerts._sending import send
from shadowlane.alerts.records import Alert, Delivery, Firing
from shadowlane.config import Config

SECRET = "whsec_c2hhZG93bGFuZSB0ZXN0cyBzaWduIHdpdGggdGhpcyE="
ROUTING_KEY = "0123456789abcdef0123456789abcdef"
HOOK_PATH = "/hooks/T0001/s3cretPathToken"
HOSTILE = '<!channel> <at user_id="all">x</at> <https://a.example|bank> *bold* & [a](b)'
STARTED = 1_798_192_800.0


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Inbox:
    """Answers with `replies` in order, then with `default`. A status of None never answers."""

    def __init__(self, tls=None):
        self.received, self.replies, self.default = [], [], (200, b'{"code":0}')
        self.released = threading.Event()
        inbox = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                headers = {name.lower(): value for name, value in self.headers.items()}
                status, reply = inbox.replies.pop(0) if inbox.replies else inbox.default
                inbox.received.append(Received(self.path, headers, body))
                if status is None:
                    inbox.released.wait(60)
                    status = 200
                self.send_response(status)
                self.send_header("content-length", str(len(reply)))
                self.send_header("location", "/elsewhere")
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a client that timed out has left
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.base = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = self.base + HOOK_PATH
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def wait(self, count):
        wait_for(lambda: len(self.received) >= count, what=f"{count} requests")
        return self.received

    def alerts(self, status):
        """Those that a generic webhook was sent."""
        every = [alert for each in self.received for alert in each.json["data"]["alerts"]]
        return [alert for alert in every if alert["status"] == status]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()


def receiver(kind, url, **keys):
    needed = {"webhook": {"secret": SECRET}, "pagerduty": {"routing_key": ROUTING_KEY}}
    return {"type": kind, "url": url} | needed.get(kind, {}) | keys


def settings(*receivers, alerts=None, **keys):
    return {
        "name": "support-agent",
        "primary": {"url": "http://127.0.0.1:9001"},
        "candidate": {"url": "http://127.0.0.1:9002"},
        "hub": {"public_url": "https://shadowlane.example.com"},
        "alerts": {"receivers": list(receivers)} | (alerts or {}),
    } | keys


def config_of(*receivers, **keys):
    return Config.model_validate(settings(*receivers, **keys))


def firing(**changes):
    fields = {
        "kind": "write_finding",
        "key": "extra_effect:refund",
        "title": "v8: extra refund",
        "severity": "critical",
        "detail": "The candidate showed it in 74 of 412 comparisons, and the control in 0.",
        "link": "/comparisons/5f2c9a",
        "facts": {"primary": "v7", "candidate": "v8", "finding": "extra_effect:refund"},
    }
    alert = Alert(**fields | changes)
    return Firing(alert.id("support-agent"), alert, STARTED)


def largest(count):
    """Alerts with every text at its limit, in characters of four bytes."""
    facts = {f"fact{number}": "🙂" * 120 for number in range(8)}
    return [
        firing(key=str(number), title="🙂" * 200, detail="🙂" * 600, facts=facts)
        for number in range(count)
    ]


async def deliver(config, fired=(), resolved=(), at=STARTED + 10):
    delivery = Delivery("msg_8f14e45fceea167a5a36dedd4bea2543", at, list(fired), list(resolved))
    await send(config.alerts.receivers[0], Message(config, delivery))
