"""Posts a message to a receiver. No error from here holds the receiver's URL or keys."""

import asyncio
import re
from urllib.parse import unquote, urlsplit

import httpx

from shadow_core.errors import ConfigError, ShadowlaneError
from shadow_core.tls import verification
from shadow_core.traffic import is_loopback
from shadow_store.stored import redactor_of
from shadowlane.alerts._message import Message, Post, Refusal
from shadowlane.alerts._notifiers import NOTIFIERS
from shadowlane.alerts._watching import one_line
from shadowlane.alerts.config import Receiver

MAX_ATTEMPT_SECONDS = 100  # PagerDuty takes one request for each alert

_MAX_REPLY_BYTES = 16_384
_MAX_ERROR = 300
_MIN_SECRET = 6  # shorter parts of a URL, such as `v2`, are ordinary words
_WORTH_RETRYING = (408, 425, 429)


class DeliveryError(ShadowlaneError):
    def __init__(self, message: str, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting


async def send(receiver: Receiver, message: Message) -> None:
    timeout = message.config.alerts.timeout
    try:
        async with asyncio.timeout(MAX_ATTEMPT_SECONDS) as whole:
            refusal = await _post_all(receiver, message, timeout)
    except TimeoutError:
        slow = f"its requests together took over {MAX_ATTEMPT_SECONDS}s"
        silent = f"no answer within alerts.timeout ({timeout:g}s)"
        refusal = Refusal(slow if whole.expired() else silent, lasting=False)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        refusal = Refusal(f"{type(error).__name__}: {error}", lasting=False)
    # Raised out here, so that a traceback does not show the library's error as its context.
    if refusal:
        reason = redactor_of(message.config).text(_without_secrets(refusal.reason, receiver))
        raise DeliveryError(one_line(reason, _MAX_ERROR), refusal.lasting)


async def _post_all(receiver: Receiver, message: Message, timeout: float) -> Refusal | None:
    notifier, url = NOTIFIERS[receiver.type], urlsplit(receiver.url.get_secret_value())
    try:
        trusted = verification("alerts.receivers", receiver.ca_file)
    except ConfigError as error:
        return Refusal(f"cannot load ca_file {receiver.ca_file}: {error.__cause__}", lasting=True)
    async with httpx.AsyncClient(
        headers={"content-type": "application/json", "user-agent": "shadowlane"},
        verify=trusted,
        timeout=None,
        # A proxy named in the environment has no way to this machine's loopback.
        trust_env=not is_loopback(url.hostname or ""),
    ) as client:
        client.headers.update(receiver.headers)
        for post in notifier.posts(receiver, message):
            async with asyncio.timeout(timeout):
                status, reply = await _post(client, post)
            if not 200 <= status < 300:
                lasting = status < 500 and status not in _WORTH_RETRYING
                return Refusal(f"HTTP {status} {reply.decode(errors='replace')}", lasting)
            if notifier.refusal and (refusal := notifier.refusal(reply)):
                return refusal
    return None


async def _post(client: httpx.AsyncClient, post: Post) -> tuple[int, bytes]:
    reply = b""
    async with client.stream("POST", post.url, content=post.body, headers=post.headers) as response:
        async for chunk in response.aiter_bytes():
            reply += chunk
            if len(reply) >= _MAX_REPLY_BYTES:
                break
    return response.status_code, reply[:_MAX_REPLY_BYTES]


def _without_secrets(text: str, receiver: Receiver) -> str:
    """A server's error page often repeats the path or the header that it refused."""
    url = urlsplit(receiver.url.get_secret_value())
    whole = [
        receiver.secret.get_secret_value(),
        receiver.routing_key.get_secret_value(),
        url.password or "",
    ]
    parts = re.split(r"[/&=\s]", " ".join([url.path, url.query, *receiver.headers.values()]))
    secrets = {*filter(None, whole), *(part for part in parts if len(part) >= _MIN_SECRET)}
    for secret in sorted(secrets | set(map(unquote, secrets)), key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return text
