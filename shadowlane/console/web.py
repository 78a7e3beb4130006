"""What the console's routes share: pages, forms, redirects, and errors that read as pages."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl

from fastapi import APIRouter, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from shadow_core.errors import MovedOn, ShadowlaneError
from shadow_core.tokens import token
from shadow_store import StoreError
from shadowlane.config import Store
from shadowlane.console._render import PAGE_POLICY, render
from shadowlane.console.links import HubLinks, local_path
from shadowlane.features import parts
from shadowlane.hub.times import UnreadableTime
from shadowlane.verdict.live import Assessment

PAGE_SIZE = 50
Offset = Annotated[int, Query(ge=0, le=10**9)]

_MAX_FORM = 64 * 1024  # anyone may post to /login, so it gets far less than hub.max_body
_HEADERS = {
    "content-security-policy": PAGE_POLICY,
    "x-content-type-options": "nosniff",
    # Not `no-referrer`, under which a form's Origin is `null` and it looks cross-site.
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class NavigationLink(NamedTuple):
    path: str
    label: str
    keeps_pair: bool = False  # whether the page can show an earlier pair


@dataclass
class Panel:
    """A feature's part of another's page. Its template reads `values` as `shown`."""

    place: str
    template: str
    values: dict[str, Any]


_FIRST_LINKS = [
    NavigationLink("/", "Overview", True),
    NavigationLink("/findings", "Findings", True),
    NavigationLink("/comparisons", "Comparisons", True),
    NavigationLink("/effects", "Effects", True),
]
_LAST_LINKS = [NavigationLink("/pairs", "Versions"), NavigationLink("/operations", "Operations")]


def _navigation() -> list[NavigationLink]:
    added = [link for part in parts(lambda feature: feature.hub()) for link in part.navigation]
    return [*_FIRST_LINKS, *added, *_LAST_LINKS]


async def panels_for(store: Store, name: str, assessment: Assessment | None = None) -> list[Panel]:
    """What the features add to the page of this name."""
    makers = [part.panels for part in parts(lambda feature: feature.hub()) if part.panels]
    return [panel for panels in makers for panel in await panels(store, name, assessment)]


async def page(
    request: Request, template: str, status: int = 200, earlier: str | None = None, **values: Any
) -> Response:
    """`earlier` is the id of a pair that is no longer shadowed, which the links then keep to."""
    # In a thread, so that a large comparison does not hold up the runs that agents are sending.
    html = await asyncio.to_thread(
        render,
        template,
        config=request.app.state.store.config,
        path=request.scope["path"],
        navigation=_navigation(),
        has_token=token() is not None,
        earlier=earlier,
        **values,
    )
    return HTMLResponse(html, status, _HEADERS)


async def form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_FORM:
            raise HTTPException(413, f"the form is over {_MAX_FORM} bytes")
    return dict(parse_qsl(body.decode(errors="replace")))


def redirect(target: str) -> Response:
    """To a path of this hub, whatever `target` says."""
    return RedirectResponse(local_path(target) or "/", 303)


async def problem_page(request: Request, error: Exception) -> Response:
    status, problem = 503 if isinstance(error, StoreError) else 400, str(error)
    if isinstance(error, MovedOn):
        status = 409
    elif isinstance(error, HTTPException):
        status = error.status_code
        problem = "there is no such page" if error.detail == "Not Found" else error.detail
    elif isinstance(error, RequestValidationError | ValidationError):
        first = error.errors()[0]
        problem = f"`{first['loc'][-1]}`: {first['msg']}"
    retries = status == 503 and request.method == "GET"
    typed = dict(request.query_params) if isinstance(error, UnreadableTime) else {}
    return await page(
        request, "problem", status, problem=problem, code=status, live=retries, typed=typed
    )


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def explained(request: Request) -> Response:
            try:
                return await handle(request)
            except (
                ShadowlaneError,
                HTTPException,
                RequestValidationError,
                ValidationError,
            ) as error:
                return await problem_page(request, error)

        return explained


def page_router() -> APIRouter:
    return APIRouter(include_in_schema=False, route_class=_PageRoute)


async def signed_form(request: Request) -> dict[str, str]:
    return {"by": "console"} | await form(request)


def offered_for(fields: dict[str, str]) -> str:
    """The state that the page showed beside an action, which is taken only while that holds."""
    if "seen" not in fields:
        raise MovedOn("the console has been upgraded")
    return fields["seen"]


def about_pair(assessment: Assessment) -> dict[str, Any]:
    return {
        "assessment": assessment,
        "verdict": assessment.verdict,
        "links": HubLinks(assessment.pair_id),
        "earlier": None if assessment.current else assessment.pair_id,
    }
