"""A replay with stand-ins asks its model what the primary's run says that the primary asked."""

import json
import zlib

import pytest

import dryrun
from dryrun.testing import Reply, ScriptedModel
from shadow_core.model_requests import first_difference
from shadow_core.stand_ins import StandIns
from shadow_core.traffic import Request, Response
from tests.dryrun.models.sdks import APIS, Sdks
from tests.dryrun.models.test_reuse import reused, run_of

SECRET = 'made-up-"hunter2é'


@pytest.fixture(scope="module")
def sdks():
    def echo(prompt):
        word = SECRET if "hunter2" in str(prompt) else "Stand-in1".ljust(len(SECRET), "x")
        return Reply(f"Trying {word}", calls=[("refund", {"order": word})])

    dryrun.instrument()
    with ScriptedModel(default=echo) as scripted:
        yield Sdks(scripted.url)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_turn_is_reused_without_its_secret_unless_it_was_streamed(sdks, api, stream):
    request = Request("POST", "/", [], json.dumps({"password": SECRET}).encode())
    stand_ins = StandIns(request, Response(200))
    stand_in = json.loads(stand_ins.message(request).body)["password"]
    real, _ = run_of(lambda: sdks.ask(api, stream, text=f"It is {SECRET}"))
    assert real.turns[0].text == f"Trying {SECRET}"
    primary = stand_ins.run(real)
    responses = (zlib.decompress(each.response) for each in primary.requests.sent if each.response)
    assert b"hunter2" not in primary.to_json() + b"".join(responses)
    replay, _ = run_of(lambda: sdks.ask(api, stream, text=f"It is {stand_in}"), primary)
    assert first_difference(primary.requests, replay.requests) is None
    assert replay.turns[0].text == primary.turns[0].text
    assert replay.turns[0].asked[0].arguments == primary.turns[0].asked[0].arguments
    assert reused(replay) == [not stream]
