"""Tells the thinking that Claude gave this replay from the thinking that came with its history."""

from typing import Any

from dryrun.runtime._recorder import Recorder
from shadow_core.wire import ModelCall, signatures_in, without_thinking


class EarlierThinking:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._drops = bool(recorder.envelope and recorder.envelope.without_thinking)
        self._responses: list[bytes] = []
        self._own: set[str] = set()
        self._earlier: set[str] = set()

    def note_response(self, body: bytes) -> None:
        """Only of the provider. A reused response was signed for the primary's request."""
        with self._recorder.lock:
            self._responses.append(body.replace(b"\\/", b"/"))

    def to_send(self, call: ModelCall) -> dict[str, Any]:
        """The request's own body, unless the replay is to go without some of it."""
        signatures = signatures_in(call)
        with self._recorder.lock:
            for each in signatures - self._own - self._earlier:
                is_own = any(each.encode(errors="replace") in body for body in self._responses)
                (self._own if is_own else self._earlier).add(each)
            if signatures <= self._own:
                return call.body
            self._recorder.run.earlier_thinking = True
            return without_thinking(call, call.body, self._own) if self._drops else call.body
