import pytest

from shadow_core.replay import MODE_HEADER, REPLAY_PATH, RUN_HEADER, VERSION_HEADER
from tests.dryrun.runtime.support import replay, sealed, served_pair, steps

HEADERS = [("content-type", "application/json"), ("cookie", "who=ann")]


@pytest.fixture(scope="module", params=["flask", "django"])
def agent(request, module_processes):
    with served_pair(module_processes, request.param) as pair:
        yield pair


def test_a_streamed_view_is_recorded_and_replayed(agent):
    target, body = "/refund?how=a%20b", b'{"order": "A"}'
    response = agent.live.post(target, content=body, headers=[*HEADERS, (RUN_HEADER, "a")])
    primary = agent.hub.run("a")
    assert (response.headers[VERSION_HEADER], primary.status) == ("v7", 200)
    again = replay(agent.shadow, target, body=body, headers=HEADERS, tape=primary.calls)
    assert again.response.body == response.content == b"thinking, refunded A"
    assert steps(again.run) == [("look", "tape"), ("refund", "tape")]
    assert agent.written() == ["A"]


def test_a_write_that_misses_the_tape_is_simulated(agent):
    again = replay(agent.shadow, "/refund?how=x", body=b'{"order": "B"}', headers=HEADERS)
    assert steps(again.run) == [("look", "live"), ("refund", "simulated")]
    assert "B" not in agent.written()


def test_a_live_agent_refuses_a_replay(agent):
    response = agent.live.post(REPLAY_PATH, content=sealed("/refund"))
    assert (response.status_code, response.headers[MODE_HEADER]) == (409, "live")


def test_a_500_is_an_error_of_the_run(agent):
    agent.live.post("/crash", headers={RUN_HEADER: "c"})
    for run in (agent.hub.run("c"), replay(agent.shadow, "/crash").run):
        assert (run.status, run.error.kind) == (500, "status")


def test_a_view_that_blocks_times_out(agent):
    assert replay(agent.shadow, "/block", deadline=0.2).run.error.kind == "timeout"
