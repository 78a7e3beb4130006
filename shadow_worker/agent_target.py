"""Speaks the replay protocol to the middleware inside an agent."""

import asyncio
import contextlib
import dataclasses
import time

import aiohttp

from shadow_core import replay
from shadow_core.errors import NewerFormatError, RecordError
from shadow_core.replay import Envelope, Handshake, Replayed, Sources
from shadow_core.run import Mode, Run, RunError
from shadow_core.tls import verification
from shadow_core.tokens import token
from shadow_core.traffic import Mirrored, without_credentials
from shadow_store import Store, StoreError
from shadow_store.config import AgentConfig
from shadow_worker.targets import HasRoom, Interrupted, NotReady, Skip, Unreachable

_HANDSHAKE_SECONDS = 10
_GRACE_SECONDS = 5  # for the middleware to send a partial run after the deadline


def client_session() -> aiohttp.ClientSession:
    # Idle connections go before gunicorn's two seconds, so a replay rarely meets a closed one.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1.5)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


class AgentTarget:
    def __init__(
        self, side: str, agent: AgentConfig, session: aiohttp.ClientSession, mode: Mode = "shadow"
    ) -> None:
        self._mode = mode
        self._session = session
        self._tls = verification(side, agent.ca_file)
        self._base = agent.url.rstrip("/")
        self._name = f"the {side} at {without_credentials(agent.url)}"
        # `cases run --agent URL` has no key in the config.
        self._setting = "--agent" if side == "agent" else f"{side}.url"
        self._replay_headers = [(name.lower(), value) for name, value in agent.headers.items()]
        self._token = {replay.TOKEN_HEADER: secret} if (secret := token()) else {}
        self._last: Handshake | None = None
        self._side, self._has_url = side, bool(agent.url)

    async def handshake(self) -> Handshake:
        if not self._has_url:
            raise NotReady(
                f"the {self._side} has a `command`, which only `shadowlane up` runs: start that "
                f"first, or start the agent with `shadowlane shadow` and give {self._setting}"
            )
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                body = await self._exchange("GET", None)
            self._last = Handshake.from_json(body)
        except TimeoutError:
            raise NotReady(f"{self._name} did not answer in {_HANDSHAKE_SECONDS} s") from None
        except (Interrupted, RecordError, Skip) as error:
            raise NotReady(f"{self._name} failed the handshake: {error}") from None
        return self._last

    async def sources(self) -> dict[str, str]:
        with contextlib.suppress(TimeoutError, NotReady, Interrupted, RecordError, Skip):
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                body = await self._exchange("GET", None, path=replay.CODE_PATH)
                return Sources.from_json(body).sources
        return {}

    async def replay(self, envelope: Envelope, has_room: HasRoom | None = None) -> Replayed:
        last = self._last or await self.handshake()
        sealed = self._with_headers(envelope).seal()
        started = time.monotonic()
        try:
            async with asyncio.timeout(envelope.deadline + _GRACE_SECONDS):
                return Replayed.from_json(await self._exchange("POST", sealed, has_room))
        except TimeoutError:
            error = RunError("timeout", f"no reply within {envelope.deadline:g} s")
            seconds = time.monotonic() - started
            return Replayed(
                Run(envelope.id, last.version, last.build, "shadow", error=error, seconds=seconds)
            )
        except NewerFormatError as error:
            raise NotReady(f"{self._name} is newer than this worker: {error}") from None
        except RecordError as error:
            raise Interrupted(f"its reply is unreadable: {error}") from None

    def _with_headers(self, envelope: Envelope) -> Envelope:
        if not self._replay_headers:
            return envelope
        replaced = dict(self._replay_headers)
        kept = [pair for pair in envelope.request.headers if pair[0] not in replaced]
        request = dataclasses.replace(envelope.request, headers=kept + self._replay_headers)
        return dataclasses.replace(envelope, request=request)

    async def _exchange(
        self, method: str, sealed: bytes | None, has_room: HasRoom | None = None, path: str = ""
    ) -> bytes:
        headers = self._token | ({"content-type": replay.ENVELOPE_TYPE} if sealed else {})
        try:
            async with self._session.request(
                method,
                self._base + (path or replay.REPLAY_PATH),
                data=sealed,
                headers=headers,
                ssl=self._tls,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=_HANDSHAKE_SECONDS),
            ) as response:
                self._check_mark(response)
                body = await read_bounded(response, replay.MAX_ENVELOPE_BYTES, has_room)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreachable(f"{self._name} is unreachable: {error}") from None
        except (aiohttp.ClientError, ConnectionError) as error:
            raise Interrupted(f"the connection broke: {type(error).__name__}") from None
        if response.status in (401, 403):
            raise NotReady(
                f"{self._name} refused the token: give it and every role one SHADOWLANE_TOKEN"
            )
        if response.status == 413:
            raise Skip("envelope_too_large")
        if response.status != 200:
            raise Interrupted(f"status {response.status}: {body[:200].decode(errors='replace')}")
        return body

    def _check_mark(self, response: aiohttp.ClientResponse) -> None:
        mode = response.headers.get(replay.MODE_HEADER)
        if mode is None:
            raise NotReady(
                f"{self._name} is not instrumented: it answered {response.status} without the "
                f"middleware's mark; wrap its app in dryrun.Middleware, or correct {self._setting}"
            )
        if mode != self._mode:
            found, fix = (
                ("live, not in shadow mode, so nothing is replayed on it", "shadow")
                if self._mode == "shadow"
                else ("in shadow mode, so it would drop its users' writes", "live")
            )
            raise NotReady(
                f"{self._name} is {found}: start it with SHADOWLANE_MODE={fix}, "
                f"or correct {self._setting}"
            )


class AgentPrimary:
    """The primary's runs reach the store through the hub, about when its response ends."""

    def __init__(self, store: Store, session: aiohttp.ClientSession) -> None:
        self._store = store
        self._agent = AgentTarget("primary", store.config.primary, session, "live")

    async def handshake(self) -> Handshake:
        """A queue's worker listens nowhere, and sends its handshake along with its captures."""
        try:
            return await self._agent.handshake()
        except Unreachable:
            with contextlib.suppress(StoreError, RecordError):
                if sent := await self._store.runs.last_sender():
                    return sent
            raise

    async def sources(self) -> dict[str, str]:
        return await self._agent.sources()

    async def run_of(self, mirrored: Mirrored) -> Run:
        if mirrored.version is None:
            # A server answers for an app that raised, and that answer has no version either.
            crashed = mirrored.response.status >= 500
            raise Skip("primary_crashed" if crashed else "primary_not_instrumented")
        # Time in the backlog counts as waiting, but always allow for a hub that has just come back.
        wait = self._store.config.worker.run_wait
        give_up = time.monotonic() + max(min(wait, 2), min(wait, mirrored.at + wait - time.time()))
        pause = 0.05
        while (run := await self._store.runs.get(mirrored.id)) is None:
            if await self._store.runs.was_evicted(mirrored.id):
                raise Skip("runs_full")
            if time.time() - mirrored.at > self._store.config.worker.max_age:
                raise Skip("too_old")  # and so was its run
            if time.monotonic() >= give_up:
                raise Skip("no_primary_run")
            await asyncio.sleep(pause)
            pause = min(pause * 2, 1.0)
        return run


async def read_bounded(
    response: aiohttp.ClientResponse, limit: int, has_room: HasRoom | None
) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise Interrupted(f"its reply is longer than {limit} bytes")
        if has_room and not has_room(len(chunk)):
            raise Skip("too_large")
    return bytes(body)
