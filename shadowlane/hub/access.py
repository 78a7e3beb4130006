"""Who may do what at the hub. It guards every path, so a new route is closed by default."""

from urllib.parse import quote, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shadow_core.tokens import ingest_token, matches, token
from shadow_core.traffic import is_loopback
from shadowlane.config import Config
from shadowlane.hub.sessions import SESSION_COOKIE, Sessions

_HEALTH = ("/healthz", "/readyz")
# Flagger cannot set headers, so its routes look for the token in the body, as /login does.
_CHECK_THEIR_OWN = (
    "/login",
    "/login/again",
    *(f"/v1/hooks/flagger/{hook}" for hook in ("decided", "promote", "rollback")),
)
_INGEST = ("/v1/runs", "/v1/captures", "/v1/outcomes")


def is_browser(request: HTTPConnection) -> bool:
    return "text/html" in request.headers.get("accept", "")


class Access:
    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app = app
        self._max_body = config.hub.max_body
        self._public_host = urlsplit(config.hub.public_url or "").netloc
        self._token = token()
        self._ingest_token = ingest_token()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif refusal := await self._refusal(HTTPConnection(scope)):
            await refusal(scope, receive, send)
        else:
            await self._app(scope, self._bounded(receive), send)

    async def _refusal(self, request: HTTPConnection) -> Response | None:
        path, method = request.scope["path"], request.scope["method"]
        if path in _HEALTH:
            return None
        if method not in ("GET", "HEAD") and self._is_cross_site(request):
            return _error(403, "a page on another site may not change anything here")
        if self._token is None:
            if self._is_own_name(request.headers.get("host", "127.0.0.1")):
                return None
            # Or any web page could point a name of its own at 127.0.0.1 and read everything.
            return _error(403, "without SHADOWLANE_TOKEN, the hub answers on loopback names only")
        if path in _CHECK_THEIR_OWN or await self._is_allowed(request, self._token):
            return None
        if method == "POST" and is_browser(request) and not path.startswith("/v1/"):
            # 307 brings the form along, so that it can be sent again after the sign-in.
            return RedirectResponse(f"/login/again?next={quote(path)}", 307)
        if method == "GET" and is_browser(request):
            query = request.scope["query_string"].decode("latin-1")
            return RedirectResponse(f"/login?next={quote(path + (query and '?' + query))}", 303)
        refusal = _error(401, "send SHADOWLANE_TOKEN as `Authorization: Bearer TOKEN`")
        refusal.headers["www-authenticate"] = "Bearer"
        return refusal

    async def _is_allowed(self, request: HTTPConnection, secret: str) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            sessions: Sessions = request.app.state.sessions
            return await sessions.is_open(request.cookies.get(SESSION_COOKIE, ""), secret)
        ingesting = request.scope["method"] == "POST" and request.scope["path"] in _INGEST
        return matches(given, secret) or (ingesting and matches(given, self._ingest_token))

    def _is_cross_site(self, request: HTTPConnection) -> bool:
        if site := request.headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        origin = request.headers.get("origin")
        own = (request.headers.get("host"), self._public_host or None)
        return origin is not None and origin.partition("://")[2] not in own

    def _is_own_name(self, host: str) -> bool:
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        return is_loopback(name.lower()) or (bool(host) and host == self._public_host)

    def _bounded(self, receive: Receive) -> Receive:
        size = 0

        async def bounded() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > self._max_body:
                raise HTTPException(413, f"the body is over hub.max_body ({self._max_body} bytes)")
            return message

        return bounded


def _error(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
