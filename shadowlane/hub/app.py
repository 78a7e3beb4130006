import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator
from importlib.metadata import version

import structlog
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from shadow_core.config.values import split_listen
from shadow_core.errors import ConfigError, ShadowlaneError
from shadow_core.tokens import token
from shadow_core.traffic import is_loopback
from shadow_store import StoreError
from shadowlane._listen import bind
from shadowlane.config import Config, Store
from shadowlane.console import routes as console_routes
from shadowlane.console.web import problem_page
from shadowlane.features import parts
from shadowlane.hub import _captures, _health, _runs, _status, comparisons
from shadowlane.hub.access import Access, is_browser
from shadowlane.hub.search import ComparisonIndex
from shadowlane.hub.sessions import Sessions

log = structlog.get_logger()


def create_app(config: Config) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with Store(config, migrating=True) as app.state.store:
            app.state.sessions = Sessions(app.state.store)
            with contextlib.closing(ComparisonIndex(app.state.store)) as app.state.index:
                indexing = asyncio.create_task(app.state.index.keep_current())
                yield
                indexing.cancel()

    # FastAPI's own docs pages load scripts from a CDN.
    app = FastAPI(
        title="Shadowlane",
        version=version("shadowlane"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    own = [each.router for each in (_health, _runs, _captures, comparisons, _status)]
    added = [router for part in parts(lambda feature: feature.hub()) for router in part.routers]
    for router in (*own, *added, console_routes.router):
        app.include_router(router)
    for error in (ShadowlaneError, RequestValidationError, ClientDisconnect, HTTPException):
        app.add_exception_handler(error, _explain)
    app.add_middleware(Access, config=config)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 413:
        with contextlib.suppress(StoreError):
            await request.app.state.store.status.add_total("limit|hub_max_body")
    if is_browser(request):
        return await problem_page(request, error)
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        # The input is left out: it may be a secret, or not fit JSON.
        problems = [{key: each[key] for key in ("loc", "msg", "type")} for each in error.errors()]
        return JSONResponse({"detail": problems}, 422)
    return JSONResponse({"detail": str(error)}, 503 if isinstance(error, StoreError) else 400)


def require_token(config: Config) -> None:
    if not is_loopback(split_listen(config.hub.listen)[0]) and token() is None:
        raise ConfigError(
            f"hub.listen is {config.hub.listen}, which other machines can reach: "
            "set SHADOWLANE_TOKEN, or listen on 127.0.0.1"
        )


def serve(config: Config) -> None:
    require_token(config)
    listener = bind(config.hub.listen, "hub.listen")
    settings = uvicorn.Config(
        create_app(config),
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=round(config.worker.drain),
        timeout_keep_alive=75,
    )
    # uvicorn raises the signal again once it has drained, which would read as a crash.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    log.info("started", listen=config.hub.listen)
    uvicorn.Server(settings).run([listener])
    log.info("stopped")
