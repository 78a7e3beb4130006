"""Trades the token for a session cookie, since a browser cannot send it as a header."""

import structlog
from fastapi import Request
from fastapi.responses import Response

from shadow_core.tokens import matches, token
from shadowlane.console.web import form, page, page_router, redirect
from shadowlane.hub.access import SESSION_COOKIE, SESSION_SECONDS, new_session
from shadowlane.hub.context import HubStore

log = structlog.get_logger()
router = page_router()


@router.get("/login")
async def login_page(request: Request, next: str = "/") -> Response:
    if token() is None:
        return redirect(next)
    return await page(request, "login", next=next, refused=False)


@router.post("/login")
async def login(request: Request, store: HubStore) -> Response:
    fields, secret = await form(request), token()
    target = fields.get("next", "/")
    if secret is None:
        return redirect(target)
    if not matches(fields.get("token", "").strip(), secret):
        log.warning("sign_in_refused", client=request.client and request.client.host)
        return await page(request, "login", 401, next=target, refused=True)
    # Behind a proxy that ends TLS, only the browser knows the scheme.
    origin = request.headers.get("origin") or store.config.hub.public_url or ""
    response = redirect(target)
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
async def logout() -> Response:
    response = redirect("/login")
    response.delete_cookie(SESSION_COOKIE)
    return response
