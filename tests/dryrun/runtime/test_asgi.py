import asyncio
import json

import aiohttp
import pytest

from harness.processes import wait_for
from shadow_core.replay import (
    MODE_HEADER,
    REPLAY_PATH,
    RUN_HEADER,
    VERSION_HEADER,
    Handshake,
    Replayed,
)
from tests.dryrun.runtime.support import replay, sealed, served_pair, steps


@pytest.fixture(scope="module")
def agent(module_processes):
    with served_pair(module_processes, "fastapi") as pair:
        yield pair


def test_both_modes_answer_the_handshake_with_one_build(agent):
    live, shadow = (
        Handshake.from_json(client.get(REPLAY_PATH).content)
        for client in (agent.live, agent.shadow)
    )
    assert (live.mode, shadow.mode, live.version, live.hub) == (
        "live",
        "shadow",
        "v7",
        agent.hub.url,
    )
    assert (live.tools["look"].kind, live.tools["refund"].kind) == ("read", "write")
    assert live.build == shadow.build != "unknown"


def test_a_sampled_request_is_recorded_and_its_replay_writes_nothing(agent):
    response = agent.live.post("/refund/A", headers={RUN_HEADER: "a"})
    primary = agent.hub.run("a")
    assert response.headers[VERSION_HEADER] == primary.version == "v7"
    assert (primary.status, primary.tokens, primary.error) == (200, 12, None)
    again = replay(agent.shadow, "/refund/A", tape=primary.calls)
    assert again.response.body == response.content
    assert steps(again.run) == [("refund", "tape")]
    assert agent.written().count("A") == 1


def test_a_request_that_is_not_sampled_is_untouched(agent):
    assert VERSION_HEADER not in agent.live.post("/refund/B").headers
    assert "B" in agent.written()


def test_a_live_agent_refuses_a_replay(agent):
    response = agent.live.post(REPLAY_PATH, content=sealed("/refund/C"))
    assert (response.status_code, response.headers[MODE_HEADER]) == (409, "live")
    assert "C" not in agent.written()


def test_a_shadow_process_writes_nothing_for_a_plain_request(agent):
    assert agent.shadow.post("/refund/D").status_code == 503
    assert "D" not in agent.written()


def test_the_app_sees_the_mirrored_request_and_its_lifespan_state(agent):
    headers = [("Authorization", "Bearer x"), ("content-length", "999"), (RUN_HEADER, "r")]
    again = replay(agent.shadow, "/echo/a%2Fb%20c?q=%26&q", body=b"hello", headers=headers)
    seen = json.loads(again.response.body)
    assert seen["headers"].pop("host").startswith("127.0.0.1")
    assert seen == {
        "rest": "a/b c",
        "query": "q=%26&q",
        "headers": {"authorization": "Bearer x", "content-length": "5"},
        "body": "hello",
        "state": "from the lifespan",
    }


def test_work_that_outlives_the_response_holds_the_run_open(agent):
    agent.live.post("/later/E", headers={RUN_HEADER: "e"})
    for run in (agent.hub.run("e"), replay(agent.shadow, "/later/E").run):
        assert sorted((call.tool, call.outcome) for call in run.calls) == [
            ("look", "ok"),
            ("refund", "ok"),
        ]


def test_a_crash_is_recorded_with_what_came_before(agent):
    headers = {RUN_HEADER: "f", "connection": "close"}
    assert agent.live.post("/crash", headers=headers).status_code == 500
    for run in (agent.hub.run("f"), replay(agent.shadow, "/crash").run):
        assert (run.error.kind, run.error.message) == ("crash", "RuntimeError: boom")
        assert len(run.calls) == 1


def test_an_exit_in_a_replay_leaves_the_server_up(agent):
    assert replay(agent.shadow, "/exit").run.error.kind == "crash"
    assert agent.shadow.get(REPLAY_PATH).status_code == 200


def test_a_sync_tool_that_blocks_past_the_deadline_gives_a_partial_run(agent):
    again = replay(agent.shadow, "/block", deadline=3)
    assert (again.run.error.kind, again.response) == ("timeout", None)
    assert [(call.tool, call.outcome) for call in again.run.calls] == [("stuck", "unfinished")]


def test_the_turn_cap_stops_a_loop_that_swallows_exceptions(agent):
    run = replay(agent.shadow, "/loop", max_turns=5).run
    assert (run.error.kind, len(run.turns)) == ("turn_cap", 5)


def test_an_endless_stream_ends_at_the_deadline_or_the_size_cap(agent):
    assert replay(agent.shadow, "/forever", deadline=0.2).run.error.kind == "timeout"
    capped = replay(agent.shadow, "/forever", max_response_bytes=100)
    assert (capped.response.body, capped.run.limits_hit) == (b"x" * 100, ["max_response_bytes"])


async def test_200_concurrent_runs_never_mix_across_threads_and_executors(agent):
    names = [f"n{n}" for n in range(200)]
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def post(client, path, **options):
            async with session.post(f"{client.base_url}{path}", **options) as response:
                return await response.read()

        await asyncio.gather(
            *(post(agent.live, f"/crowd/{name}", headers={RUN_HEADER: name}) for name in names)
        )
        replies = await asyncio.gather(
            *(post(agent.shadow, REPLAY_PATH, data=sealed(f"/crowd/{name}")) for name in names)
        )
    recorded = wait_for(lambda: (runs := agent.hub.runs).keys() >= set(names) and runs)
    for name, reply in zip(names, replies, strict=True):
        expected = [f"{name} {how}" for how in ("to_thread", "run_in_executor", "pool", "thread")]
        for run in (recorded[name], Replayed.from_json(reply).run):
            assert [call.result for call in run.calls] == expected


@pytest.mark.slow
def test_runs_still_queued_at_sigterm_are_sent(processes):
    with served_pair(processes, "fastapi") as pair:
        pair.hub.statuses += [503, 503]
        pair.live.post("/refund/A", headers={RUN_HEADER: "last"})
        pair.live_process.stop()
        assert "last" in pair.hub.runs
