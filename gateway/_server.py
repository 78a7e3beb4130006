"""The gateway process: its two listeners, and its start and drain."""

import asyncio
import contextlib
import gc
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence

import structlog
from prometheus_client import CONTENT_TYPE_LATEST

from gateway._connection import Broken, Connection, report_unless_given_up
from gateway._handover import Handover, Listeners
from gateway._http import CLOSE_LINE, RequestHead, plain_response, read_head, whole_response
from gateway._metrics import Metrics
from gateway._proxy import MakeRouter, Proxy
from shadow_core.config.values import split_listen
from shadow_core.errors import ConfigError
from shadow_store import Store

log = structlog.get_logger()

# A client may hang up on what it knows to be the last event, a moment before the response ends.
_LEAVING_SECONDS = 0.1
# A client may be sending on an idle connection just as the drain begins.
_IDLE_GRACE_SECONDS = 1
# Long enough for a gateway that is started right after the signal to take over the sockets.
_SUCCESSOR_SECONDS = 8
# A WebSocket has no end to wait for, and a restart may be waiting for this process to exit.
_WEBSOCKET_SECONDS = 20
_POLL_SECONDS = 0.02
_CANCEL_AGAIN_SECONDS = 0.25


def serve(
    store: Store,
    routers: Sequence[MakeRouter] = (),
    dropped_log_lines: Callable[[], int] = int,
    on_replaced: Callable[[], None] = lambda: None,
) -> None:
    """Run until a signal or a new gateway comes, then finish open requests and empty the queue."""
    loop_factory = None
    if sys.platform != "win32":
        import resource

        import uvloop

        loop_factory = uvloop.new_event_loop
        # A request needs two sockets, and the usual soft limit is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = max(soft, 2 * store.config.gateway.max_connections + 1024)
        with contextlib.suppress(ValueError, OSError):
            soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.get_loop().set_exception_handler(report_unless_given_up)
        runner.run(_run(store, routers, Metrics(store.config.name, dropped_log_lines), on_replaced))


async def _run(
    store: Store, routers: Sequence[MakeRouter], metrics: Metrics, on_replaced: Callable[[], None]
) -> None:
    try:
        await _GatewayServer(store, routers, metrics).run(on_replaced)
    finally:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(store.close(), 1)


class _GatewayServer:
    def __init__(self, store: Store, routers: Sequence[MakeRouter], metrics: Metrics) -> None:
        config = store.config
        self._config = config.gateway
        self._metrics = metrics
        self._handover = Handover(config.name, self._config.listen, self._config.admin_listen)
        self._listeners: dict[str, list[asyncio.Server]] = {}  # by config key
        self._stopping = asyncio.Event()
        self._interrupts = 0
        self._is_replaced = False
        self._proxy = Proxy(store, self._metrics, routers)
        self._loop = asyncio.get_running_loop()
        self._clients: dict[Connection, asyncio.Task[None]] = {}
        self._busy: dict[Connection, RequestHead] = {}
        self._admin_tasks: set[asyncio.Task[None]] = set()
        self._metrics.gauges["in_flight_requests"] = lambda: len(self._busy)

    async def run(self, on_replaced: Callable[[], None]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            if sys.platform == "win32":
                signal.signal(number, lambda n, _: self._loop.call_soon_threadsafe(self._stop, n))
            else:
                self._loop.add_signal_handler(number, self._stop, number)
        background = [asyncio.create_task(_keep_running(job)) for job in self._proxy.jobs]
        await self._proxy.ready()
        taken = self._handover.take()
        await self._listen("admin_listen", self._accept_admin, taken, reuse_port=False)
        await self._listen("listen", self._accept, taken, self._config.reuse_port)
        self._handover.confirm()
        background.append(asyncio.create_task(self._await_successor(on_replaced)))
        # Otherwise the collector walks every open request and every imported module, over and over.
        gc.freeze()
        gc.set_threshold(20_000)
        log.info("started", listen=self._config.listen)
        await self._stopping.wait()
        await self._drain()
        await _cancel(background)
        self._stop_listening("admin_listen")
        log.info("stopped")

    def _stop(self, number: int) -> None:
        self._interrupts += number == signal.SIGINT and self._stopping.is_set()
        self._stopping.set()

    async def _listen(
        self, key: str, on_open: Callable[[Connection], None], taken: Listeners, reuse_port: bool
    ) -> None:
        def connection() -> Connection:
            return Connection(self._config.client_timeout, on_open)

        address, create = getattr(self._config, key), self._loop.create_server
        try:
            self._listeners[key] = [
                await create(connection, sock=socket.socket(fileno=descriptor), backlog=4096)
                for descriptor in taken.get(key, [])
            ] or [
                await create(
                    connection, *split_listen(address), backlog=4096, reuse_port=reuse_port
                )
            ]
        except OSError as error:
            raise ConfigError(f"gateway.{key}: cannot listen on {address}: {error}") from None

    def _stop_listening(self, key: str) -> None:
        for server in self._listeners.pop(key, []):
            server.close()

    async def _await_successor(self, on_replaced: Callable[[], None]) -> None:
        await self._handover.offer(
            lambda: {
                key: [each.fileno() for server in servers for each in server.sockets]
                for key, servers in self._listeners.items()
            }
        )
        self._stop_listening("listen")
        self._stop_listening("admin_listen")
        self._stopping.set()
        self._is_replaced = True
        log.info("replaced")
        on_replaced()

    async def _drain(self) -> None:
        self._proxy.draining = True
        log.info("draining", requests=len(self._busy))
        began = self._loop.time()
        open_requests = dict(self._busy)
        idle_since: dict[Connection, float] = {}
        while not self._interrupts:
            now = self._loop.time()
            if now - began >= self._config.drain_seconds(self._is_replaced):
                break
            # While open requests keep this process alive, it accepts new ones for a while.
            has_to_stay = any(self._busy.get(c) is request for c, request in open_requests.items())
            if not has_to_stay or now - began > _SUCCESSOR_SECONDS:
                open_requests.clear()
                self._stop_listening("listen")
            await asyncio.sleep(_POLL_SECONDS)  # also for a connection that is being accepted
            if not self._clients and "listen" not in self._listeners:
                break
            is_late = now - began > _WEBSOCKET_SECONDS and not self._is_replaced
            if is_late and self._busy and all(each.is_websocket for each in self._busy.values()):
                break
            idle = (client for client in self._clients.keys() - self._busy if not client.buffer)
            idle_since = {client: idle_since.get(client, now) for client in idle}
            for client, since in idle_since.items():
                if now - since > _IDLE_GRACE_SECONDS:
                    client.transport.close()
        self._stop_listening("listen")
        if self._busy:
            log.warning("drain_cut_short", requests=len(self._busy))
        await _cancel(self._clients.values())
        deadline = self._loop.time() + self._config.flush
        while self._proxy.unpublished and self._loop.time() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        if self._proxy.unpublished:
            log.warning("queue_lost", requests=self._proxy.unpublished)

    def _accept(self, client: Connection) -> None:
        if len(self._clients) >= self._config.max_connections:
            self._metrics.count("limits_hit", "gateway.max_connections")
            client.write(plain_response(503, "too many connections"))
            client.close()
            return
        task = self._clients[client] = self._loop.create_task(self._serve(client))

        def on_end() -> None:
            if client in self._busy:
                self._loop.call_later(_LEAVING_SECONDS, task.cancel)

        client.on_end = on_end

    async def _serve(self, client: Connection) -> None:
        try:
            while request := await self._next_request(client):
                self._busy[client] = request
                try:
                    exchange = await self._proxy.handle(client, request)
                finally:
                    del self._busy[client]
                if not exchange.keep_alive:
                    if not exchange.body.ended_cleanly or client.buffer:
                        await client.linger()
                    break
                del exchange, request  # not held while the connection idles
                await client.drain()
            await client.flush()
        except Broken:
            client.transport.abort()
        finally:
            del self._clients[client]
            client.close()

    async def _next_request(self, client: Connection) -> RequestHead | None:
        try:
            request = RequestHead(client, await read_head(client, self._config.max_head))
        except Broken as error:
            if error.cause == "too_large":
                self._metrics.count("limits_hit", "gateway.max_head")
                client.write(plain_response(431, "the request's headers are too large"))
            elif error.cause == "malformed":
                client.write(plain_response(400, "this is not a valid HTTP/1.1 request"))
            else:
                return None
            await client.linger()
            return None
        return None if client.ended else request

    def _accept_admin(self, client: Connection) -> None:
        task = self._loop.create_task(self._serve_admin(client))
        self._admin_tasks.add(task)
        task.add_done_callback(self._admin_tasks.discard)

    async def _serve_admin(self, client: Connection) -> None:
        with contextlib.closing(client):
            request = await self._next_request(client)
            if request is None:
                return
            if request.path == b"/metrics":
                lines = b"Content-Type: %b\r\n%b" % (CONTENT_TYPE_LATEST.encode(), CLOSE_LINE)
                client.write(whole_response(200, lines, self._metrics.render(), request.method))
            elif request.path != b"/healthz":
                client.write(plain_response(404, "try /metrics or /healthz", request.method))
            elif self._proxy.draining:
                client.write(plain_response(503, "draining", request.method))
            else:
                client.write(plain_response(200, "ok", request.method))


async def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    """Again until they end: Redis's client uses wait_for, which in 3.11 can lose a cancellation."""
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        _, pending = await asyncio.wait(pending, timeout=_CANCEL_AGAIN_SECONDS)


async def _keep_running(job: Callable[[], Awaitable[None]]) -> None:
    """A fault on the shadow side must not end the process that serves users."""
    while True:
        try:
            await job()
        except Exception:
            log.exception("background_task_restarts")
        await asyncio.sleep(1)
