"""Writes out a request and a run for the judge, redacted and cut to judge.max_text."""

import hashlib
import json
from dataclasses import dataclass
from urllib.parse import unquote_plus

from diffing import diffed_calls, told, tools_of
from shadow_core.config.policy import Policy
from shadow_core.record import Json, Record
from shadow_core.redact import Redactor
from shadow_core.run import Call, Run
from shadow_core.text import unescaped
from shadow_core.traffic import Request, decoded_body, header
from shadow_core.wire.shapes import loads
from shadowlane.judge.config import JudgeConfig
from shadowlane.review.labels.continuations import Continuation, ShownCall

_SHORTEST_STEP = 200  # characters that one tool call keeps, however many there are


@dataclass(slots=True)
class Shown(Record):
    """One run as the judge reads it. The version and build are for the store alone."""

    version: str
    build: str
    steps: str
    answer: str


def is_sampled(key: str, share: float) -> bool:
    # Salted, so that it is independent of the gateway's sampling of the same key.
    digest = hashlib.sha256(f"judge:{key}".encode()).digest()
    return int.from_bytes(digest[:6]) < share * 2**48


class Writer:
    def __init__(self, config: JudgeConfig) -> None:
        self.config = config
        self.cuts = 0

    def request_text(self, text: str) -> str:
        return self._fit(unescaped(text), self.config.max_text)

    def continuation(self, side: Continuation) -> Shown:
        limit = self.config.max_text
        each = max(_SHORTEST_STEP, limit // max(1, len(side.calls)) - 1)
        steps = "\n".join(self._fit(str(call), each) for call in side.calls)
        return Shown("", "", self._fit(steps, limit), self._fit(side.answer, limit))

    def _fit(self, text: str, limit: int) -> str:
        """Cuts from the middle: a conversation's latest message is at its end."""
        if len(text) <= limit:
            return text
        self.cuts += 1
        gap = " [… cut …] "
        head = limit // 3
        return text[:head] + gap + text[head + len(gap) - limit :]


class RedactingWriter(Writer):
    """For runs that are scored by themselves, and so come from no stored comparison."""

    def __init__(self, config: JudgeConfig, redactor: Redactor) -> None:
        super().__init__(config)
        self._redactor = redactor

    def request(self, request: Request, max_body: int) -> str:
        text = decoded_body(request.headers, request.body, max_body).decode(errors="replace")
        if not text:
            text = unquote_plus(request.target)
        elif (parsed := loads(text)) is not None:
            return self.request_text(json.dumps(self._redactor.value(parsed), ensure_ascii=False))
        elif "urlencoded" in (header(request.headers, "content-type") or ""):
            text = unquote_plus(text)
        return self.request_text(self._redactor.text(text))

    def run(self, run: Run, policy: Policy) -> Shown:
        tools = tools_of([run], policy)
        calls = [self._call(each.call) for each in diffed_calls(run, tools, policy)]
        shown = self.continuation(Continuation(self._redactor.text(told(run)), calls))
        return Shown(run.version, run.build, shown.steps, shown.answer)

    def _call(self, call: Call) -> ShownCall:
        tool, hide = self._redactor.text(call.tool), self._redactor.value
        if call.handoff:
            return ShownCall(tool, "guardrail" if call.guardrail else "handoff")
        result: Json = call.raised.message if call.raised else call.result
        return ShownCall(tool, "read", hide(call.arguments), hide(result), call.outcome != "ok")
