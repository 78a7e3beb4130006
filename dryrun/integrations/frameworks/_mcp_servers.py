"""MCP transports: which server a session talks to, and their way through the tripwire.

Every message is a POST or goes to a subprocess. That is safe to permit, since the session has by
then held back each request that could write.
"""

import contextlib
import shlex
import sys
import weakref
from collections.abc import AsyncIterator, Callable
from typing import Any

from dryrun.integrations.frameworks import patcher, trusted_mcp_servers
from dryrun.runtime._patching import closure_of, require
from dryrun.runtime._process import process
from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire import block, permitted
from shadow_core.traffic import without_credentials

# By the id of an open transport's write stream: its address, then other names for it.
_names: dict[int, tuple[str, ...]] = {}
_by_address: dict[str, dict[str, Any]] = {}
_by_session: "weakref.WeakKeyDictionary[Any, dict[str, Any]]" = weakref.WeakKeyDictionary()
_MAX_ADDRESSES = 256


def _names_of(session: Any) -> tuple[str, ...]:
    sender = getattr(session, "_dispatcher", session)  # in mcp 1, the session itself
    return _names.get(id(getattr(sender, "_write_stream", None)), ())


def is_trusted(session: Any) -> bool:
    """By address, never by the name that a server gives itself."""
    return any(name.rstrip("/") in _names_of(session) for name in trusted_mcp_servers)


def tools_of(session: Any) -> dict[str, Any]:
    """What its server has listed. Frameworks cache a listing and then open new sessions."""
    if session not in _by_session:
        names = _names_of(session) if is_trusted(session) else ()
        shared = names and (names[0] in _by_address or len(_by_address) < _MAX_ADDRESSES)
        _by_session[session] = _by_address.setdefault(names[0], {}) if shared else {}
    return _by_session[session]


def _name_streams(opener: Any, names: Callable[..., tuple[str, ...]]) -> None:
    # Changed inside the context manager, since frameworks have already imported it by name.
    cell = closure_of(opener).get("func")
    if cell is None:
        raise LookupError(f"{opener.__name__} is no longer made by asynccontextmanager")
    original = contextlib.asynccontextmanager(cell.cell_contents)

    async def opened(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with contextlib.AsyncExitStack() as stack:
            # mcp 1 posts from tasks that the transport starts here.
            with permitted() if process.shadow and _is_mcp_1() else contextlib.nullcontext():
                streams = await stack.enter_async_context(original(*args, **kwargs))
            with process.guard("mcp_server"):
                _names[id(streams[1])] = names(*args, **kwargs)
            if process.shadow:
                patcher.patch(type(streams[1]), "send", _send)
            try:
                yield streams
            finally:
                _names.pop(id(streams[1]), None)

    cell.cell_contents = opened


def _is_mcp_1() -> bool:
    return hasattr(getattr(sys.modules.get("mcp.types"), "ClientRequest", None), "model_fields")


def _url_names(url: Any, *_: Any, **__: Any) -> tuple[str, ...]:
    return str(url).rstrip("/"), without_credentials(str(url)).rstrip("/")


def _command_names(server: Any, *_: Any, **__: Any) -> tuple[str, ...]:
    words = [str(word) for word in (server.command, *server.args)]
    return shlex.join(words), *words


async def _let_through(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with permitted():
        return await original(*args, **kwargs)


async def _send(original: Any, stream: Any, message: Any) -> Any:
    """A transport posts each message in the context of its sender."""
    with permitted() if id(stream) in _names else contextlib.nullcontext():
        return await original(stream, message)


async def _refresh(original: Any, provider: Any) -> Any:
    request = await original(provider)
    url = str(request.url).partition("?")[0]
    if process.instrumented and not allowlist.has_url(url):
        advice = (
            "a refresh may revoke the token that production holds. Give shadow processes a token "
            f"of their own, and then call dryrun.instrument(allow=[{url!r}])"
        )
        block("http", f"POST {url}: an OAuth refresh", advice)
    return request


def patch_oauth(module: Any) -> None:
    if process.shadow:
        patcher.patch(module.OAuthClientProvider, "_refresh_token", _refresh)


def patch_stdio(module: Any) -> None:
    _name_streams(require(module, "stdio_client"), _command_names)
    if process.shadow:
        patcher.patch(module, "_create_platform_compatible_process", _let_through)


def patch_sse(module: Any) -> None:
    _name_streams(require(module, "sse_client"), _url_names)


def patch_http(module: Any) -> None:
    opener = getattr(module, "streamable_http_client", None)
    _name_streams(opener or require(module, "streamablehttp_client"), _url_names)
    if process.shadow:
        patcher.patch(module.StreamableHTTPTransport, "terminate_session", _let_through)
