"""`kind: model`: the sides are model APIs, and a run is read from one response."""

import asyncio
import hashlib
import json
import re
import time
from dataclasses import replace
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from shadow_core.changes import PutBack
from shadow_core.errors import RecordError
from shadow_core.model_requests import ModelRequests, SentRequest, as_text
from shadow_core.put_back import put_back, setup_of
from shadow_core.replay import MODE_HEADER, REPLAY_PATH, DeclaredTool, Envelope, Handshake, Replayed
from shadow_core.run import Call, Mode, Run, RunError, Turn
from shadow_core.tls import verification
from shadow_core.traffic import HOP_BY_HOP, Headers, Mirrored, Request, Response, decoded_body
from shadow_core.wire import (
    MAX_BYTES,
    ModelCall,
    for_shadow,
    hosted_writes,
    merged,
    model_call,
    offered_tools,
    read_turn,
    system_prompt,
    with_model,
    with_system_prompt,
    without_storing,
    without_thinking,
)
from shadow_store.config import AgentConfig, ServiceConfig
from shadow_worker.agent_target import read_bounded
from shadow_worker.targets import HasRoom, Interrupted, NotReady, Skip, Targets

_CONNECT_SECONDS = 10
_REFUSED_SECONDS = 30  # before a key that was refused is tried again
_ATTEMPTS = 3  # at a request that is rate limited
_MAX_TOOLS = 500

# Gemini and xAI answer a wrong key with 400, and others a missing or expired one with 403.
_BAD_KEY = re.compile(
    rb"API_KEY_|UNAUTHENTICATED|unregistered callers|security token"
    rb"|(?i:(?:invalid|incorrect|missing|expired)[ _-](?:x-)?api[ _-]?key"
    rb"|api[ _-]?key (?:is |was |has )?(?:not valid|not found|invalid|expired|missing))"
)
# No dot segment, parameter or encoded slash, which a server might route to another endpoint.
_PLAIN_PATH = re.compile(r"(?:/(?!\.\.?(?:/|\Z))(?:[\w.~@:-]|%3[aA]|%40)+)+/?", re.ASCII)
# All that another host needs. The rest may say who the client is, and stays with the primary.
_PORTABLE_HEADERS = {"accept", "anthropic-version", "anthropic-beta", "openai-beta", "user-agent"}
_PORTABLE_QUERY = {"alt", "api-version", "beta"}
_NEVER_REPLAYED = {
    *HOP_BY_HOP,
    *("host", "content-length", "content-encoding", "accept-encoding", "x-http-method-override"),
    *("idempotency-key", "x-idempotency-key"),  # would fetch the primary's response again
}


def model_targets(
    config: ServiceConfig, session: aiohttp.ClientSession, drops_thinking: bool = False
) -> Targets:
    """`drops_thinking` is for when another candidate shares the control, and changes the prompt."""
    drops_thinking = drops_thinking or changes_the_prompt(config.candidate)
    tools: dict[str, DeclaredTool] = {}  # learned from requests, since no code declares them
    primary = ModelPrimary(config, tools)
    candidate, control = (
        ModelTarget(side, agent, config, session, tools, drops_thinking) if agent else None
        for side, agent in (("candidate", config.candidate), ("control", config.control))
    )
    return Targets(primary, candidate, control)


def _hosted_tools(config: ServiceConfig) -> list[str]:
    return config.candidate.hosted_tools if config.candidate else []


def changes_the_prompt(candidate: AgentConfig | None) -> bool:
    """Claude then refuses its earlier thinking, so every side goes without it."""
    return candidate is not None and (
        candidate.system_prompt is not None
        or not candidate.parameters.keys().isdisjoint(("system", "tools", "toolConfig"))
    )


def _identity(side: str, config: ServiceConfig) -> tuple[str, str]:
    """A side's version and build."""
    agent = config.candidate if side == "candidate" and config.candidate else config.primary
    parts = urlsplit(agent.url)
    place = [parts.hostname, parts.port, parts.path]
    made_of = [*place, agent.model, agent.system_prompt, agent.parameters]
    build = hashlib.sha256(json.dumps(made_of, sort_keys=True).encode()).hexdigest()
    version = agent.version or agent.model or parts.hostname or side
    if side == "candidate" and not agent.version and version == _identity("primary", config)[0]:
        version += f"+{build[:6]}"
    return version, build[:12]


def turn_asked_for(config: ServiceConfig, request: Request) -> ModelCall:
    """Raises Skip for all else, so files, batches and deletes are never sent a second time."""
    path = request.target.partition("?")[0]
    try:
        body = decoded_body(request.headers, request.body, config.mirror.max_body)
    except RecordError:
        raise Skip("unreadable_request") from None
    call = model_call(request.method, urlsplit(config.primary.url).path.rstrip("/") + path, body)
    if call is None or not call.is_turn or not _PLAIN_PATH.fullmatch(path):
        raise Skip("not_a_turn")
    return call


def _read(call: ModelCall, response: Response, url: str, limit: int) -> Turn:
    try:
        body = decoded_body(response.headers, response.body, max(limit, MAX_BYTES))
    except RecordError:
        body = b""
    turn = read_turn(call.api, response.status, body)
    turn.model, turn.provider = turn.model or call.model, urlsplit(url).hostname
    return turn


def _run(run_id: str, about: Handshake, call: ModelCall, turn: Turn, seconds: float) -> Run:
    turn.seconds = seconds
    calls = [
        Call(
            asked.tool,
            asked.arguments,
            outcome="invalid" if _is_broken_json(asked.arguments) else "ok",
            source="proposed",
            turn=0,
        )
        for asked in turn.asked
    ]
    run = Run(run_id, about.version, about.build, about.mode, [turn], calls, seconds=seconds)
    run.answer, run.system_prompt = turn.text, system_prompt(call.api, call.body)
    return run


def _asked(call: ModelCall, url: str) -> ModelRequests:
    """Only the setup, since every side gets the same messages."""
    setup = setup_of(call, str(URL(url).origin()))
    for name in ("store", "stream_options"):  # a replay sets these by itself
        setup.parameters.pop(name, None)
    fields = [setup.endpoint, setup.model, setup.parameters, setup.system, setup.tools]
    setup.digest = hashlib.sha256(as_text(fields).encode(errors="replace")).hexdigest()[:24]
    return ModelRequests([setup], [], [SentRequest(0, setup.digest, 0)])


def _is_broken_json(arguments: object) -> bool:
    # Other text is the input of a custom tool, which takes no JSON.
    return isinstance(arguments, str) and arguments.lstrip().startswith("{")


def _handshake(side: str, config: ServiceConfig, tools: dict[str, DeclaredTool]) -> Handshake:
    mode: Mode = "live" if side == "primary" else "shadow"
    return Handshake(mode, *_identity(side, config), tools, instrumented=True)


class ModelPrimary:
    def __init__(self, config: ServiceConfig, tools: dict[str, DeclaredTool]) -> None:
        self._config = config
        self._about = _handshake("primary", config, tools)

    async def handshake(self) -> Handshake:
        return self._about

    async def run_of(self, mirrored: Mirrored) -> Run:
        config = self._config
        call = turn_asked_for(config, mirrored.request)
        if config.primary.model not in (None, call.model):
            raise Skip("other_model")
        # Replays use the config's key, which must not be spent on a client that the API refused.
        if 400 <= mirrored.response.status < 500:
            raise Skip("refused_by_primary")
        if hosted_writes(call, _hosted_tools(config)):
            raise Skip("hosted_tool")
        turn = _read(call, mirrored.response, config.primary.url, config.mirror.max_body)
        if turn.error is not None or turn.cut_short:
            raise Skip("primary_failed" if turn.error else "unreadable_response")
        for name in offered_tools(call.body):
            if len(self._about.tools) < _MAX_TOOLS:
                self._about.tools.setdefault(name[:200], DeclaredTool(None, "offered to the model"))
        run = _run(mirrored.id, self._about, call, turn, mirrored.seconds)
        run.status, run.requests = mirrored.response.status, _asked(call, config.primary.url)
        return run


class ModelTarget:
    def __init__(
        self,
        side: str,
        agent: AgentConfig,
        config: ServiceConfig,
        session: aiohttp.ClientSession,
        tools: dict[str, DeclaredTool],
        drops_thinking: bool,
    ) -> None:
        self._side = side
        self._drops_thinking = drops_thinking
        self._agent = agent
        self._config = config
        self._session = session
        self._tls = verification(side, agent.ca_file)
        self._about = _handshake(side, config, tools)
        self._url = agent.url.rstrip("/")
        origin = URL(agent.url).origin()
        self._at_primary = origin == URL(config.primary.url).origin()
        self._name = f"the {side} at {origin}"
        # The primary's key serves at the primary's host, and never goes to another.
        given = (config.primary.headers if self._at_primary else {}), agent.headers
        self._headers = {name.lower(): value for each in given for name, value in each.items()}
        self._reached = False
        self._takes_adapted = True  # until it has refused such a request
        self._refusal: tuple[float, str] = (0.0, "")

    async def handshake(self) -> Handshake:
        """A provider is probed at the start and after a failure, not every few seconds."""
        until, problem = self._refusal
        if time.monotonic() < until:
            raise NotReady(problem)
        if not self._reached:
            try:
                async with self._session.get(
                    self._url + REPLAY_PATH,
                    ssl=self._tls,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(_CONNECT_SECONDS),
                ) as response:
                    is_agent = MODE_HEADER in response.headers
            except (aiohttp.ClientError, OSError) as error:
                raise NotReady(
                    f"{self._name} is unreachable: {str(error) or 'timed out'}"
                ) from None
            if is_agent:
                raise NotReady(
                    f"{self._name} is an agent, whose tools a plain request would run: "
                    f"use `kind: agent`, or correct {self._side}.url"
                )
            self._reached = True
        return self._about

    async def replay(self, envelope: Envelope, has_room: HasRoom | None = None) -> Replayed:
        await self.handshake()
        prepared = self._prepare(envelope.request, self._takes_adapted, envelope.put_back)
        replayed = await self._send(envelope, *prepared, has_room)
        if replayed.run.status in (400, 422):
            # Some servers refuse the `stream_options` that were added, and need not say so.
            # Some models want the thinking that was dropped.
            plain = self._prepare(envelope.request, False, envelope.put_back)
            if plain[2].body != prepared[2].body:
                replayed = await self._send(envelope, *plain, has_room)
                self._takes_adapted &= replayed.run.status != 200
        replayed.run.requests = _asked(prepared[2], self._url)
        return replayed

    async def _send(
        self,
        envelope: Envelope,
        url: URL,
        headers: dict[str, str],
        call: ModelCall,
        has_room: HasRoom | None,
    ) -> Replayed:
        give_up, limit = time.monotonic() + envelope.deadline, envelope.max_response_bytes
        for attempt in range(1, _ATTEMPTS + 1):
            started = time.monotonic()
            try:
                async with asyncio.timeout(envelope.deadline):
                    response = await self._post(url, headers, call, limit, has_room)
            except TimeoutError:
                turn = Turn(call.model, cut_short=True)
                run = _run(envelope.id, self._about, call, turn, time.monotonic() - started)
                run.error = RunError("timeout", f"no reply within {envelope.deadline:g} s")
                return Replayed(run)
            if response.status != 429:
                seconds = time.monotonic() - started
                return Replayed(self._run_of(envelope, call, response, seconds), response)
            pause = _pause(dict(response.headers), attempt)
            if attempt == _ATTEMPTS or time.monotonic() + pause > give_up:
                break
            await asyncio.sleep(pause)
        raise Skip("rate_limited")  # which says nothing about the model

    def _prepare(
        self, request: Request, adapts: bool, undone: PutBack | None
    ) -> tuple[URL, dict[str, str], ModelCall]:
        agent = self._agent
        asked = turn_asked_for(self._config, request)
        path, _, query = request.target.partition("?")
        base = URL(self._url)
        path, body = base.raw_path.rstrip("/") + re.sub("%3[aA]", ":", path), asked.body
        if agent.model:
            path, body = with_model(asked, path, agent.model)
        if agent.system_prompt is not None:
            body = with_system_prompt(asked, body, agent.system_prompt)
        if adapts and self._drops_thinking:
            body = without_thinking(asked, body)
        body = merged(for_shadow(asked, body, adapts), agent.parameters)
        # Judge what will be sent, since the config may have added to what the client sent.
        call = model_call("POST", path, json.dumps(body).encode())
        if call and undone and (changed := put_back(call, path, undone)):
            path, body = changed
            call = model_call("POST", path, json.dumps(body).encode())
        if call is None or not call.is_turn:
            raise Skip("not_replayable")
        allowed = _hosted_tools(self._config)
        if hosted_writes(call, allowed, (), self._kept(request.headers)):
            raise Skip("hosted_tool")
        if "store" not in allowed:
            call = replace(call, body=without_storing(call))
        pairs = query.split("&")
        if not self._at_primary:
            pairs = [pair for pair in pairs if pair.partition("=")[0] in _PORTABLE_QUERY]
        url = URL.build(
            scheme=base.scheme,
            authority=base.raw_authority,
            path=path,
            query_string="&".join(pairs),
            encoded=True,
        )
        return url, self._kept(request.headers) | self._headers, call

    def _kept(self, headers: Headers) -> dict[str, str]:
        return {
            name: value
            for name, value in headers
            if name in _PORTABLE_HEADERS or (self._at_primary and name not in _NEVER_REPLAYED)
        } | {"content-type": "application/json"}

    async def _post(
        self,
        url: URL,
        headers: dict[str, str],
        call: ModelCall,
        limit: int,
        has_room: HasRoom | None,
    ) -> Response:
        try:
            async with self._session.post(
                url,
                data=json.dumps(call.body).encode(),
                headers=headers,
                ssl=self._tls,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            ) as response:
                body = await read_bounded(response, limit, has_room)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            self._reached = False
            raise NotReady(f"{self._name} is unreachable: {error}") from None
        except (aiohttp.ClientError, ConnectionError) as error:
            raise Interrupted(f"the connection broke: {type(error).__name__}") from None
        if response.status == 401 or (response.status in (400, 403) and _BAD_KEY.search(body)):
            problem = f"{self._name} refused the API key ({response.status})"
            problem += f": set it in {self._side}.headers"
            if self._at_primary:
                problem += " or primary.headers"
            self._refusal = (time.monotonic() + _REFUSED_SECONDS, problem)
            raise NotReady(problem)
        wanted = ("content-type", "retry-after", "retry-after-ms")
        kept = [(name, response.headers[name]) for name in wanted if name in response.headers]
        return Response(response.status, kept, body)

    def _run_of(
        self, envelope: Envelope, call: ModelCall, response: Response, seconds: float
    ) -> Run:
        turn = _read(call, response, self._url, envelope.max_response_bytes)
        run = _run(envelope.id, self._about, call, turn, seconds)
        run.status = response.status
        # The primary answered this request, so here a 4xx is an error too.
        if turn.error is not None:
            run.error = RunError("status", turn.error)
        elif turn.cut_short:
            run.error = RunError("crash", "the response broke off, or is not a model's")
        return run


def _pause(headers: dict[str, str], attempt: int) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    return float(2**attempt)
