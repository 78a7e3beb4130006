"""Who answers a test's tool calls and model calls."""

import contextlib
import copy
import http.client
import json
from collections import deque
from collections.abc import Callable
from typing import Any

from dryrun.runtime._errors import SideEffectBlocked
from dryrun.runtime._recorder import Invocation, Recorder
from dryrun.runtime._tool import Answer
from dryrun.safety.tripwire import permitted
from dryrun.testing._cassette import CassettePlayer, CassetteRecorder, refusal
from dryrun.testing._model import ScriptedModel
from dryrun.testing._stubs import Stub
from dryrun.tools._dispatch import _record_start
from dryrun.tools._shadow import ReplayedCall
from shadow_core.cases.format import ModelResponse
from shadow_core.cases.matching import quoted
from shadow_core.traffic import Request, Response
from shadow_core.wire import ModelCall

Report = Callable[[str], None]


class Tools:
    """A fault comes first, then a stub, and then the case's tape or else the cassette."""

    def __init__(
        self,
        recorder: Recorder,
        cassette: CassettePlayer | CassetteRecorder | None,
        state: dict[str, Any],
        report: Report,
    ) -> None:
        self.recorder, self.cassette, self.state, self.report = recorder, cassette, state, report
        self.stubs: dict[str, Stub] = {}

    def __call__(self, invocation: Invocation) -> Answer:
        if invocation.recorder is None:  # a fixture's thread or event loop lacks the test's context
            self.recorder.check()
            _record_start(invocation, self.recorder)
        recorder = invocation.recorder or self.recorder
        assert recorder.tape is not None
        with recorder.lock:
            call = _StubbedCall(invocation, recorder, recorder.tape)
            call.tools = self
            return call.answer()


class _StubbedCall(ReplayedCall):
    tools: Tools

    @property
    def _in_a_case(self) -> bool:
        return self.recorder is not self.tools.recorder

    def _stubbed(self) -> Answer | None:
        stub = self.tools.stubs.get(self.tool.name)
        return stub._answer(self.invocation, self.tools.report) if stub else None

    def _on_cassette(self) -> Answer | None:
        return self.tools.cassette.answer(self.invocation) if self.tools.cassette else None

    def _read(self) -> Answer:
        if self._in_a_case:
            return self._stubbed() or super()._read()
        return self._stubbed() or self._on_cassette() or Answer("live")

    def _write(self) -> Answer:
        if self._in_a_case:
            return self._stubbed() or super()._write()
        if answer := self._stubbed() or self._on_cassette():
            return answer
        problem = (
            f"{self.tool.name} {quoted(self.call.arguments)} is a write that is not stubbed: "
            f"add dry_run.stub({self.tool.name!r}), or declare it a read"
        )
        self.tools.report(problem)
        return Answer("simulated", error=SideEffectBlocked(problem))

    def _save(self) -> Answer:
        return self._stubbed() or super()._save()

    def _load(self) -> Answer:
        if answer := self._stubbed():
            return answer
        if self.tool.name in self.tools.state:
            loaded = copy.deepcopy(self.tools.state[self.tool.name])
            return self._merged(Answer("tape", loaded), 0)
        return super()._load()


class Models:
    """A case's recorded responses come first, then the cassette, then the scripted model."""

    def __init__(self, cassette: CassettePlayer | CassetteRecorder | None, report: Report) -> None:
        self.scripted: ScriptedModel | None = None
        self.recorded: deque[ModelResponse] | None = None
        self._cassette, self._report = cassette, report

    def answer(self, request: Request, call: ModelCall) -> Response | None:
        if self.recorded is not None and call.is_turn:
            return self._next_recorded(self.recorded)
        if isinstance(self._cassette, CassettePlayer):
            return self._cassette.respond(request, call)
        if self.scripted is None or not call.is_turn:
            return None
        response = _forward(self.scripted, request)
        self.observe(request, call, response)
        return response

    def observe(self, request: Request, call: ModelCall, response: Response) -> None:
        if isinstance(self._cassette, CassetteRecorder):
            self._cassette.observe(request, call, response)

    def _next_recorded(self, responses: deque[ModelResponse]) -> Response:
        if not responses:
            self._report(problem := "the agent took more turns than the case has `responses`")
            return refusal(problem)
        response = responses.popleft()
        kind = "text/event-stream"
        with contextlib.suppress(ValueError):
            json.loads(response.body)
            kind = "application/json"
        return Response(response.status, [("content-type", kind)], response.body.encode())


def _forward(model: ScriptedModel, request: Request) -> Response:
    """So that it also answers a client that was pointed elsewhere when the agent was imported."""
    connection = http.client.HTTPConnection(model.url.removeprefix("http://"))
    with permitted(), contextlib.closing(connection):
        connection.request("POST", request.target, request.body)
        reply = connection.getresponse()
        headers = [(name.lower(), value) for name, value in reply.getheaders()]
        kept = [pair for pair in headers if pair[0].startswith(("content-type", "retry-after"))]
        return Response(reply.status, kept, reply.read())
