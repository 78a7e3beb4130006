"""What in a model request, besides its body, can choose the model or change how it behaves.

Every header and query parameter counts, unless it is listed here as choosing nothing.
"""

import functools
import hmac
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode, urlsplit

from shadow_core.secret_names import looks_secret, names_a_secret
from shadow_core.sent_requests import as_text

_CHOOSES_NOTHING = re.compile(
    # The message's framing and the connection.
    r"accept-encoding|connection|content-(?:length|type|encoding)|expect|keep-alive|te"
    r"|transfer-encoding"
    # The client library, and its retries.
    r"|(?:x-amz-|x-ms-)?user-?agent|x-stainless-[\w-]+|x-goog-api-client|amz-sdk-[\w-]+"
    r"|x-(?:fern|speakeasy)-[\w-]+|idempotency-key"
    # The time and the checksum that a signature covers.
    r"|date|x-amz-date|x-amz-content-sha256"
    # Tracing. `baggage` is not here, since service meshes route by it.
    r"|traceparent|tracestate|b3|x-b3-[\w-]+|uber-trace-id|sentry-trace|newrelic|x-datadog-[\w-]+"
    r"|x-amzn-trace-id|x-cloud-trace-context|langsmith-trace|x-portkey-(?:trace|span)-id"
    r"|(?:x-)?(?:ms-)?(?:client-)?(?:request|correlation)-id"
)
_TRACING_BAGGAGE = ("sentry-", "langsmith-", "logfire.")
# Whose account is asked. Shadows often have their own, as they have their own key.
_ACCOUNTS = ("openai-organization", "openai-project", "x-goog-user-project")
# These hold no secret, so they are kept as they are, and `explain` can show a change in them.
_PUBLIC_QUERY = ("alt", "api-version", "beta")
_BETAS = ("anthropic-beta", "openai-beta")
_PUBLIC_HEADER = re.compile(r"x-amzn-bedrock-(?:guardrail\w+|service-tier|performanceconfig-\w+)")
_AWS_SIGNER = re.compile(r"AWS4-\S+ Credential=([^/]+)/")
_PRIVATE_NAME = re.compile(r"[^.]+|.+\.(?:local|localhost|localdomain|internal|lan|svc|arpa)")


@dataclass(frozen=True, slots=True)
class Destination:
    """Where a request goes. It holds credentials, so only its digests may be kept."""

    url: str
    headers: Mapping[str, str]  # by name in lower case
    # The proxy, Unix socket or client certificate that it goes by. None: the transport is the
    # agent's own code, which may send it anywhere.
    via: str | None = ""

    def endpoint(self) -> str:
        """The URL without credentials, and after a `#` the providers' own options."""
        parts = urlsplit(self.url)
        query = urlencode(sorted(p for p in parse_qsl(parts.query) if p[0] in _PUBLIC_QUERY))
        fields = sorted(self.headers.items())
        options = sorted(value for name, value in fields if name in _BETAS)
        options += [f"{name}={value}" for name, value in fields if _PUBLIC_HEADER.fullmatch(name)]
        place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        return place + f"?{query}" * bool(query) + f"#{','.join(options)}" * bool(options)

    def options(self, key: str) -> dict[str, str]:
        """A digest of each header and parameter that may choose, but for the credentials."""
        return {
            name[:100]: _digest(key, value)[:8]
            for name, value in self._choosing()
            if not (name in _ACCOUNTS or names_a_secret(name) or looks_secret(value))
        }

    def route(self, key: str, network: str | None) -> str | None:
        """Equal for two requests only if they reach the same model. None if that is unknown.

        `network` names the sender's view of the network. A private address means the same to two
        senders only if they share one, since each may have a sidecar of its own there.
        """
        parts = urlsplit(self.url)
        is_global = parts.scheme == "https" and _is_public(parts.hostname or "") and not self.via
        if self.via is None or not (is_global or network):
            return None
        address = [parts.scheme, parts.netloc, parts.path, self.via, "" if is_global else network]
        return _digest(key, as_text([address, self._choosing()]))[:24]

    def choice(self) -> object:
        """Equal for two destinations only if their endpoint, options and route are."""
        return self.url, self.via, self._choosing()

    def _choosing(self) -> list[tuple[str, str]]:
        parts = urlsplit(self.url)
        query = parse_qsl(parts.query, keep_blank_values=True) if parts.query else []
        found = [(f"?{name}", value) for name, value in query]
        # Some clients have set these by now, and others add them later.
        defaults = ("host", parts.netloc), ("accept", "*/*"), ("accept", "application/json")
        for name, value in self.headers.items():
            if _chooses_nothing(name):
                continue
            if name == "baggage":
                items = (item.strip() for item in value.split(","))
                value = ",".join(item for item in items if not item.startswith(_TRACING_BAGGAGE))
            elif (name, value) in defaults:
                continue
            elif signer := _AWS_SIGNER.match(value):  # the rest is new for each request
                value = signer[1]
            if value:
                found.append((name, value))
        return sorted(found)


@functools.lru_cache(maxsize=256)
def _chooses_nothing(header: str) -> bool:
    return _CHOOSES_NOTHING.fullmatch(header) is not None


def _is_public(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return not _PRIVATE_NAME.fullmatch(host.rstrip("."))


def _digest(key: str, text: str) -> str:
    secret, message = (each.encode(errors="surrogatepass") for each in (key, text))
    return hmac.digest(secret, message, "sha256").hex()
