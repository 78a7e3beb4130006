"""What is remembered from one model request never shows in the record of another."""

import json

import pytest

from dryrun.integrations.models._request_log import RequestLog
from dryrun.runtime._recorder import Recorder
from shadow_core.model_requests import split_request
from shadow_core.model_routes import Destination
from shadow_core.sent_requests import digest_of
from shadow_core.wire import model_call

URL = "https://api.openai.com/v1/chat/completions"
PROMPT = "Be “brief”.\n" * 100


def call_with(system=PROMPT, **fields):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]
    body = json.dumps({"model": "m", "messages": messages} | fields).encode()
    return model_call("POST", "/v1/chat/completions", body)


def logged(requests):
    recorder = Recorder("run")
    log = RequestLog(recorder)
    for call, to in requests:
        log.add(recorder.start_turn(), call, to, 1000)
    return log.requests


def test_each_setup_has_the_digest_of_its_own_text():
    def tools(*names):
        return [{"function": {"name": "f", "parameters": {"properties": dict.fromkeys(names)}}}]

    calls = [call_with(temperature=value) for value in (1, 1.0, True, 1e-7)]
    calls += [call_with(tools=tools("a", "b")), call_with(tools=tools("b", "a"))]
    calls += [call_with(), call_with(PROMPT + "!"), call_with(model="n"), call_with(user="\ud83d")]
    for _ in range(2):
        requests = logged((call, Destination(URL, {})) for call in calls * 2)
        assert len(requests.setups) == len(calls)
        for call, sent in zip(calls * 2, requests.sent, strict=True):
            parts, setup = split_request(call), requests.setup_of(sent)
            fields = [URL, call.model, parts.parameters, parts.system, parts.tools, parts.layout]
            text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
            assert (setup.digest, setup.system) == (digest_of(text), parts.system)


@pytest.mark.parametrize(
    "other",
    [
        Destination(URL, {"authorization": "Bearer another"}),
        Destination(URL, {"x-model": "large"}),
        Destination(URL, {"openai-beta": "new"}),
        Destination(URL + "?api-version=2", {}),
        Destination(URL, {}, via=None),
    ],
)
def test_a_turn_that_goes_another_way_is_recorded_as_if_it_were_the_first(other):
    def last(*destinations):
        requests = logged((call_with(), to) for to in destinations)
        sent = requests.sent[-1]
        return sent.options, sent.route, requests.setup_of(sent).endpoint

    usual = Destination(URL, {})
    assert last(usual, other) == last(other) != last(other, usual)
