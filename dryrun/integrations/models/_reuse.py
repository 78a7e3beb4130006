"""Answers a replay's model requests with the primary's responses, where it asks the same."""

import hashlib
import re
import zlib

from dryrun.runtime._errors import RunStopped
from dryrun.runtime._recorder import Recorder
from shadow_core.model_requests import ModelRequests, SentRequest, as_text, split_request
from shadow_core.reuse import RequestMatcher
from shadow_core.traffic import Response
from shadow_core.wire import MAX_BYTES, ModelCall, TurnReader, hosted_writes
from shadow_core.wire.shapes import obj, string

_STAND_IN = "shadowlanereused"
# Tools that the agent runs itself. Any other is run by the provider.
_CLIENT_TOOL = re.compile(
    r"(?:function|custom|namespace|computer|computer_use_preview|local_shell|apply_patch|bash"
    r"|text_editor|memory)(?:_\d{8})?"
)
_CLIENT_KEYS = {"name", "function", "toolSpec", "cachePoint"}
# What the provider did though the request does not show it, as a proxy's own tools do.
_PROVIDER_ACTED = re.compile(
    rb'"type":\s*"(?:mcp_\w+|server_tool_use|(?:code_interpreter|image_generation)_call)"'
    rb'|"(?:executed_tools|executableCode|container|conversation|thread)":\s*[\[{]\s*[{"]'
)


class ReusedTurns:
    def __init__(self, recorder: Recorder) -> None:
        assert recorder.envelope and recorder.envelope.reuse
        self._recorder = recorder
        self._offer = offer = recorder.envelope.reuse
        self._unused = [
            each
            for each in offer.requests.sent
            if each.response and (offer.turns is None or each.turn in offer.turns)
        ]
        self._stand_ins: dict[str, str] = {}
        self._matcher = RequestMatcher(offer.ignore, self._stand_ins)

    def answer(self, call: ModelCall, sent: SentRequest) -> Response | None:
        """Each of the primary's turns answers once: a repeated request needs a new answer."""
        with self._recorder.lock:
            own = self._recorder.run.requests
            if own is None or not self._may_reuse() or _acts_at_provider(call):
                return None
            found = self._equal_to(own, sent)
            if found is None or found.response is None:
                return None
            self._unused.remove(found)
            body = zlib.decompressobj().decompress(found.response, MAX_BYTES)
            if _PROVIDER_ACTED.search(body):
                return None
            body = self._without_thread_ids(call, body)
            sent.reused = found.turn
            return Response(200, [("content-type", found.content_type), *found.headers], body)

    def check_sendable(self, call: ModelCall) -> None:
        """The provider does not know a reused response, so the replay must begin again."""
        links = [call.body.get(name) for name in ("previous_response_id", "thread", "container")]
        if _STAND_IN in as_text(links):
            message = "it went on from a reused response at the provider"
            own = self._recorder.run.requests = self._recorder.run.requests or ModelRequests()
            own.needs_own_turns = True
            self._recorder.stop("crash", message)
            raise RunStopped(message)

    def _may_reuse(self) -> bool:
        """Reuse ends at the model's first new answer. Later requests would match only by luck,
        which would favour one side over the other.
        """
        return self._offer.turns is not None or all(
            turn.reused or turn.seconds is None for turn in self._recorder.run.turns
        )

    def _equal_to(self, own: ModelRequests, sent: SentRequest) -> SentRequest | None:
        primary = self._offer.requests
        unused = sorted(self._unused, key=lambda each: each.digest != sent.digest)  # exact first
        return next((e for e in unused if self._matcher.are_equal(primary, e, own, sent)), None)

    def _without_thread_ids(self, call: ModelCall, body: bytes) -> bytes:
        """With the id of a stored response, a shadow run could go on with the user's thread."""
        reader = TurnReader(call.api)
        reader.feed(body)
        reader.finish()
        for made in reader.made:
            prefix = found[0] if (found := re.match("[a-z]+[_-]", made)) else ""
            digest = hashlib.sha256(made.encode(errors="replace")).hexdigest()[:24]
            self._stand_ins[f"{prefix}{_STAND_IN}{digest}"] = made
        # Earlier ones too, since a response names the one that it went on from.
        for stand_in, made in self._stand_ins.items():
            # A server may write a slash of the id with a backslash before it.
            written = re.escape(as_text(made)).replace("/", r"\\?/").encode(errors="replace")
            body = re.sub(rb'(id"\s*:\s*)' + written, rb'\1"%b"' % stand_in.encode(), body)
        return body


def _acts_at_provider(call: ModelCall) -> bool:
    """Decided from the request, since choosing by the response would bias the sample."""
    if call.body.get("background") or call.body.get("web_search_options") is not None:
        return True
    return bool(hosted_writes(call)) or not all(map(_is_client_tool, split_request(call).tools))


def _is_client_tool(tool: object) -> bool:
    if kind := string(obj(tool).get("type")):
        return bool(_CLIENT_TOOL.fullmatch(kind))
    return bool(_CLIENT_KEYS & obj(tool).keys())
