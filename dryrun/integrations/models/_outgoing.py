"""What becomes of one HTTP request, whichever client carries it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from urllib.parse import urlsplit

from dryrun.integrations.models._exchange import ModelExchange, find_exchange, is_watching, settings
from dryrun.integrations.models._harmless import harmless_kind
from dryrun.integrations.models._put_back import Rewritten, as_sent, rewritten
from dryrun.integrations.models._tracing import exporter_reply
from dryrun.runtime._process import process
from dryrun.safety.tripwire import permitted
from shadow_core.model_routes import Destination
from shadow_core.traffic import Response
from shadow_core.wire import is_model_path

# One client often runs on another, as httpx may on aiohttp. Only the outermost hook acts.
_inside_a_hook: ContextVar[bool] = ContextVar("dryrun_inside_a_hook", default=False)


class Outgoing:
    """A request that is a model call, an exporter's, or harmless. Hooks ignore all others."""

    def __init__(
        self,
        exchange: ModelExchange | None = None,
        reply: Response | None = None,
        changed: Rewritten | None = None,
    ) -> None:
        self.exchange = exchange
        self.changed = changed  # what the hook must send in the request's place
        self._reply = reply

    def begin(self, in_process: bool = False) -> Response | None:
        """Refuse the request, or answer it, or return None to have it sent."""
        return self.exchange.begin(in_process) if self.exchange else self._reply

    @contextlib.contextmanager
    def sending(self, in_process: bool = False) -> Iterator[None]:
        """`in_process` is for an app of the user's, which must stay under the tripwire."""
        in_process = in_process or bool(self.exchange and not self.exchange.is_listed)
        token = _inside_a_hook.set(not in_process)
        try:
            with contextlib.nullcontext() if in_process else permitted():
                yield
        except BaseException as error:
            if self.exchange:
                self.exchange.end(error)
            raise
        finally:
            _inside_a_hook.reset(token)


def is_of_interest(method: str) -> bool:
    if method != "POST" and not (process.shadow and method in ("PUT", "PATCH")):
        return False
    return is_watching() and not _inside_a_hook.get()


def find_outgoing(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: Callable[[], bytes],
    via: Callable[[], str | None],
) -> Outgoing | None:
    """`body` gives nothing for an upload from a file or a generator, which cannot be looked at.

    `via` describes the transport, as `Destination` has it.
    """
    with process.guard("model request"):
        parts = urlsplit(url)
        is_model = method == "POST" and is_model_path(parts.path)
        if not (is_model or process.shadow):
            return None
        fields = {_text(name).lower(): _text(value) for name, value in headers.items()}
        if is_model:
            changed = rewritten(url, headers, body)
            sent_to, sent = changed or (url, body())
            if exchange := find_exchange(Destination(sent_to, fields, via()), sent):
                changed = as_sent(exchange.call, sent_to, headers) or changed
                return Outgoing(exchange, changed=changed)
        if not process.shadow:
            return None
        if reply := exporter_reply(method, parts.path, fields):
            return Outgoing(reply=reply)
        kind = harmless_kind(method, parts.hostname or "", parts.path, fields, body)
        if kind and (kind != "model" or settings.is_endpoint(url)):
            return Outgoing()
    return None


def described(*choices: object) -> str:
    """The settings of a transport that are in use, as text."""
    return " ".join(str(each) for each in choices if each)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def bytes_of(body: object) -> bytes:
    if isinstance(body, str):
        return body.encode(errors="replace")
    return bytes(body) if isinstance(body, bytes | bytearray | memoryview) else b""
