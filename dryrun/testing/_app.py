"""Replays envelopes on an app in this process, through the middleware that a deployment uses."""

import asyncio
import contextlib
import functools
import inspect
import io
import pkgutil
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from dryrun.runtime._threads import detached
from dryrun.serve._asgi import Message, Middleware
from dryrun.serve._endpoint import Endpoint
from dryrun.serve._wsgi import WSGIMiddleware
from shadow_core.replay import REPLAY_PATH, Envelope, Replayed

T = TypeVar("T")
Replay = Callable[[Envelope], Awaitable[Replayed]]


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for all tests, as in a server: an agent's clients stay tied to the loop that they met."""
    loop = asyncio.new_event_loop()
    detached(threading.Thread(target=loop.run_forever, name="dryrun-cases", daemon=True).start)
    return loop


def finish(work: Coroutine[Any, Any, T], seconds: float) -> T:
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        return future.result(seconds)
    except TimeoutError:
        _loop.cache_clear()  # the agent has blocked it
        raise AssertionError(f"the app did not answer in {seconds:g} s") from None
    finally:
        future.cancel()


def wrapped(app: Any) -> Endpoint:
    """`app` is an ASGI or a WSGI app, or `module:name`."""
    app = pkgutil.resolve_name(app) if isinstance(app, str) else app
    if isinstance(app, Endpoint):
        return app
    if not callable(app):
        raise TypeError(f"{app!r} is neither an ASGI nor a WSGI app")
    is_async = any(map(inspect.iscoroutinefunction, (app, type(app).__call__)))
    return Middleware(app) if is_async else WSGIMiddleware(app)


@contextlib.asynccontextmanager
async def started(app: Endpoint) -> AsyncIterator[Replay]:
    if isinstance(app, Middleware):
        async with _lifespan(app.app) as state:
            yield functools.partial(_replay_asgi, app, state)
    else:
        yield lambda envelope: asyncio.to_thread(_replay_wsgi, app, envelope)


@contextlib.asynccontextmanager
async def _lifespan(app: Any) -> AsyncIterator[dict[str, Any]]:
    inbox: asyncio.Queue[Message] = asyncio.Queue()
    outbox: asyncio.Queue[Message] = asyncio.Queue()
    scope: dict[str, Any] = {"type": "lifespan", "asgi": {"version": "3.0"}, "state": {}}

    async def serve() -> None:
        with contextlib.suppress(Exception):  # raising is how an app says that it has no lifespan
            await app(scope, inbox.get, outbox.put)
        outbox.put_nowait({"type": "ended"})

    async def step(name: str) -> None:
        if not task.done():
            inbox.put_nowait({"type": f"lifespan.{name}"})
            if (reply := await outbox.get())["type"] == f"lifespan.{name}.failed":
                raise AssertionError(f"the app's {name} failed: {reply.get('message', '')}")

    task = asyncio.create_task(serve())
    try:
        await step("startup")
        yield scope["state"]
        await step("shutdown")
    finally:
        task.cancel()


async def _replay_asgi(app: Middleware, state: dict[str, Any], envelope: Envelope) -> Replayed:
    inbox: asyncio.Queue[Message] = asyncio.Queue()
    outbox: asyncio.Queue[Message] = asyncio.Queue()
    inbox.put_nowait({"type": "http.request", "body": envelope.seal()})
    scope = {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "scheme": "http",
        "method": "POST",
        "path": REPLAY_PATH,
        "root_path": "",
        "headers": [(b"host", b"localhost")],
        "client": ("127.0.0.1", 0),
        "server": ("localhost", 80),
        "state": dict(state),
    }
    await app(scope, inbox.get, outbox.put)
    return _read(outbox.get_nowait()["status"], outbox.get_nowait()["body"])


def _replay_wsgi(app: Any, envelope: Envelope) -> Replayed:
    sealed, statuses = envelope.seal(), []
    environ = {
        "REQUEST_METHOD": "POST",
        "SCRIPT_NAME": "",
        "PATH_INFO": REPLAY_PATH,
        "CONTENT_LENGTH": str(len(sealed)),
        "HTTP_HOST": "localhost",
        "REMOTE_ADDR": "127.0.0.1",
        "SERVER_NAME": "localhost",
        "SERVER_PORT": "80",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(sealed),
        "wsgi.errors": io.StringIO(),
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }
    body = b"".join(app(environ, lambda status, _: statuses.append(int(status[:3]))))
    return _read(statuses[0], body)


def _read(status: int, body: bytes) -> Replayed:
    if status != 200:
        raise AssertionError(f"the middleware refused the case: {body.decode(errors='replace')}")
    return Replayed.from_json(body)
