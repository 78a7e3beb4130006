"""Agents that the tests serve from real processes: FastAPI, Flask and Django."""

import asyncio
import contextlib
import os
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dryrun

os.environ["SHADOWLANE_MAX_FLUSH_MS"] = "60000"  # the machine may be loaded
LEDGER = os.environ["LEDGER"]


@dryrun.read
def look(who: str, how: str) -> str:
    return f"{who} {how}"


@dryrun.write
def refund(order: str) -> str:
    with open(LEDGER, "a") as ledger:
        ledger.write(order + "\n")
    return f"refunded {order}"


def fastapi_app():
    from fastapi import BackgroundTasks, FastAPI, Request
    from fastapi.responses import StreamingResponse

    @contextlib.asynccontextmanager
    async def lifespan(_):
        yield {"greeting": "from the lifespan"}

    app = dryrun.Middleware(FastAPI(lifespan=lifespan))
    pool, jobs, everyone = ThreadPoolExecutor(4), queue.Queue(), asyncio.Barrier(200)

    def work():
        while True:
            held, order = jobs.get()
            with held:
                time.sleep(0.05)
                refund(order)

    threading.Thread(target=work, daemon=True).start()

    @app.post("/echo/{rest:path}")
    async def echo(request: Request, rest: str):
        return {
            "rest": rest,
            "query": request.url.query,
            "headers": dict(request.headers),
            "body": (await request.body()).decode(),
            "state": request.state.greeting,
        }

    @app.post("/refund/{order}")
    def refund_now(order: str):
        dryrun.turn(input_tokens=10, output_tokens=2)
        return refund(order)

    @app.post("/later/{order}")
    def refund_later(order: str, background: BackgroundTasks):
        background.add_task(look, order, "background")
        jobs.put((dryrun.hold(), order))

    @app.post("/crowd/{who}")
    async def crowd(who: str):
        await everyone.wait()
        await asyncio.to_thread(look, who, "to_thread")
        await asyncio.get_running_loop().run_in_executor(None, look, who, "run_in_executor")
        await asyncio.wrap_future(pool.submit(look, who, "pool"))
        thread = threading.Thread(target=look, args=(who, "thread"))
        thread.start()
        await asyncio.to_thread(thread.join)

    @app.post("/crash")
    async def crash():
        look("a", "first")
        raise RuntimeError("boom")

    @app.post("/exit")
    async def leave():
        sys.exit(1)

    @app.post("/block")
    def block():
        dryrun.read(lambda: threading.Event().wait(3600), name="stuck")()

    @app.post("/loop")
    def loop():
        while True:
            with contextlib.suppress(Exception):
                dryrun.turn(input_tokens=1, output_tokens=1)

    @app.post("/forever")
    async def forever():
        async def chunks():
            while True:
                yield b"x"

        return StreamingResponse(chunks())

    return app


def _streamed(order):
    yield "thinking, "
    yield refund(order)


def flask_app():
    import flask

    app = flask.Flask(__name__)
    app.wsgi_app = dryrun.WSGIMiddleware(app.wsgi_app)

    @app.post("/refund")
    def refund_streamed():
        order = flask.request.json["order"]
        look(flask.request.cookies["who"], flask.request.args["how"])
        return _streamed(order)

    app.post("/crash", endpoint="crash")(lambda: 1 / 0)
    app.post("/block", endpoint="block")(lambda: threading.Event().wait(3600))
    return app


urlpatterns = []


def django_app():
    import json

    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import StreamingHttpResponse
    from django.urls import path

    def refund_streamed(request):
        look(request.COOKIES["who"], request.GET["how"])
        return StreamingHttpResponse(_streamed(json.loads(request.body)["order"]))

    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], SECRET_KEY="test")
    urlpatterns.append(path("refund", refund_streamed))
    urlpatterns.append(path("crash", lambda request: 1 / 0))
    urlpatterns.append(path("block", lambda request: threading.Event().wait(3600)))
    return dryrun.WSGIMiddleware(get_wsgi_application())


if __name__ == "__main__":
    framework, port = sys.argv[1], int(sys.argv[2])
    if framework == "fastapi":
        import uvicorn

        uvicorn.run(fastapi_app(), port=port, log_level="warning")
    elif framework == "flask":
        flask_app().run(port=port)
    else:
        from django.core.servers.basehttp import run

        run("127.0.0.1", port, django_app(), threading=True)
