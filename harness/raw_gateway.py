"""A gateway process between raw sockets, so that tests see the very bytes on both sides."""

import asyncio
import contextlib
import http.client
import socket
import socketserver
import threading
import uuid
from dataclasses import dataclass

import yaml
from prometheus_client.parser import text_string_to_metric_families

from harness.processes import free_port, wait_for
from shadow_store import Store
from shadowlane.config import load_config

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
SERVE = (
    "import sys; from shadowlane.config import load_config; "
    "from shadowlane.roles import run_gateway; run_gateway(load_config(sys.argv[1]))"
)


@dataclass
class Received:
    head: bytes
    socket: socket.socket
    file: object
    body: bytes = b""

    def header(self, name):
        for line in self.head.decode("latin-1").split("\r\n")[1:]:
            if line.lower().startswith(name + ":"):
                return line.partition(":")[2].strip()
        return None

    def read_body(self):
        if self.header("transfer-encoding") != "chunked":
            self.body = self.file.read(int(self.header("content-length") or 0))
            return self.body
        while size := int(self.file.readline() or b"0", 16):
            self.body += self.file.read(size + 2)[:-2]
        self.trailers = read_head(self.file)
        return self.body

    def send(self, data):
        self.socket.sendall(data)

    def hang_up(self):
        self.socket.shutdown(socket.SHUT_RDWR)

    def wait_until_closed(self):
        with contextlib.suppress(OSError):
            while self.socket.recv(2**16):
                pass


def read_head(file):
    head = b""
    while (line := file.readline()).strip():
        head += line
    return head


def reply_with(raw):
    def reply(received):
        received.read_body()
        received.send(raw)

    return reply


class RawUpstream(socketserver.ThreadingTCPServer):
    """Calls `self.reply` with each request, once its head has arrived."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 512

    def __init__(self, port=0, tls=None):
        super().__init__(("127.0.0.1", port), None)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_address[1]}"
        self.tls = tls
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.reply = reply_with(OK)
        self.received = []

    def finish_request(self, connection, _):
        with contextlib.suppress(OSError, ValueError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_side=True)
            with connection, connection.makefile("rb") as file:
                while head := read_head(file):
                    self.received.append(received := Received(head, connection, file))
                    self.reply(received)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Gateway:
    def __init__(self, processes, redis_url, primary, gateway=None, **sections):
        self.port, self.admin_port = free_port(), free_port()
        listen = {
            "listen": f"127.0.0.1:{self.port}",
            "admin_listen": f"127.0.0.1:{self.admin_port}",
        }
        settings = {
            "name": f"agent-{uuid.uuid4().hex[:8]}",
            "redis_url": redis_url,
            "data_dir": str(processes.folder / f"data-{self.port}"),
            "primary": primary if isinstance(primary, dict) else {"url": primary},
            "candidate": {"url": f"http://127.0.0.1:{free_port()}"},
            "gateway": listen | (gateway or {}),
        }
        self.path = processes.folder / f"gateway-{self.port}.yaml"
        self.path.write_text(yaml.safe_dump(settings | sections))
        self.config = load_config(str(self.path))
        self.processes = processes
        self.start()

    def start(self):
        self.process = self.processes.python("-c", SERVE, self.path).wait_for_port(self.port)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def send(self, raw):
        """All that comes back for these bytes, up to the close of the connection."""
        with self.connect() as connection, connection.makefile("rb") as file:
            connection.sendall(raw)
            return file.read()

    def request(self, method="POST", target="/chat", body=b"{}", headers=None, port=None):
        connection = http.client.HTTPConnection("127.0.0.1", port or self.port, timeout=60)
        with contextlib.closing(connection):
            connection.request(method, target, body, headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response

    def admin(self, target):
        return self.request("GET", target, None, port=self.admin_port)

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.admin("/metrics").body.decode())
            for sample in family.samples
            if sample.name == f"shadowlane_gateway_{name}"
            and labels.items() <= sample.labels.items()
        )

    def in_store(self, ask):
        async def run():
            async with Store(self.config) as store:
                return await ask(store)

        return asyncio.run(run())

    def ledger(self):
        return self.in_store(lambda store: store.backlog.ledger())

    def mirrored(self):
        """The entries not yet taken, once every request so far has been accounted for."""

        async def take(store):
            await store.backlog.ensure_group()
            return await store.backlog.take("test", 10_000, 0.001)

        wait_for(lambda: self.metric("in_flight_requests") == 0)
        wait_for(lambda: self.ledger().seen == self.metric("requests_total"))
        return [entry.mirrored() for entry in self.in_store(take)]


def get(target=b"/", lines=b"", method=b"GET"):
    return b"%b %b HTTP/1.1\r\nHost: app\r\n%bConnection: close\r\n\r\n" % (method, target, lines)
