"""Trades the token for a session cookie, since a browser cannot send it as a header."""

import structlog
from fastapi import Request
from fastapi.responses import Response

from shadow_core.tokens import matches, token
from shadowlane.console.links import local_path
from shadowlane.console.web import form, page, page_router, redirect
from shadowlane.hub.context import HubStore
from shadowlane.hub.sessions import SESSION_COOKIE, SESSION_SECONDS, Sessions, new_session

log = structlog.get_logger()
router = page_router()


@router.get("/login")
async def login_page(request: Request, next: str = "/") -> Response:
    if token() is None:
        return redirect(next)
    return await page(request, "login", next=next, problem=None, kept={})


@router.post("/login/again")
async def login_again(request: Request, next: str = "/") -> Response:
    """Where a form goes that was sent after its session had ended."""
    if token() is None or next == "/logout":
        return redirect("/login")
    kept = await form(request) | {"resend": "1"}
    return await page(request, "login", 401, next=next, problem=None, kept=kept)


@router.post("/login")
async def login(request: Request, store: HubStore) -> Response:
    fields, secret = await form(request), token()
    target = fields.get("next", "/")
    if secret is None:
        return redirect(target)
    sessions: Sessions = request.app.state.sessions
    client = request.client.host if request.client else ""
    if seconds := await sessions.seconds_to_wait(client):
        problem = f"There have been too many wrong tokens. Try again in {seconds} seconds."
        refusal = await page(request, "login", 429, next=target, problem=problem, kept=fields)
        refusal.headers["retry-after"] = str(seconds)
        return refusal
    if not matches(fields.get("token", "").strip(), secret):
        sessions.count_refusal(client)
        log.warning("sign_in_refused", client=client)
        problem = "That is not this hub's token. The ingest token cannot sign in."
        return await page(request, "login", 401, next=target, problem=problem, kept=fields)
    # Behind a proxy that ends TLS, only the browser knows the scheme.
    origin = request.headers.get("origin") or store.config.hub.public_url or ""
    response = redirect(target)
    if fields.get("resend") and local_path(target):
        response.status_code = 307
    response.set_cookie(
        SESSION_COOKIE,
        new_session(secret),
        max_age=SESSION_SECONDS,
        secure=request.url.scheme == "https" or origin.startswith("https:"),
        httponly=True,
        samesite="lax",  # `strict` would ask for the token again on every link in an alert
    )
    return response


@router.post("/logout")
async def logout(request: Request) -> Response:
    if cookie := request.cookies.get(SESSION_COOKIE):
        await request.app.state.sessions.end(cookie)
    response = redirect("/login")
    response.delete_cookie(SESSION_COOKIE)
    return response
