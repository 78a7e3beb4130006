"""Each feature that replays stops for an uncovered tool, a missing wall and an old agent."""

import json
import time
from dataclasses import replace

import pytest
import yaml

from harness.processes import free_port, wait_for
from harness.raw_gateway import Gateway, RawUpstream, reply_with
from shadow_core.capture import Captured
from shadow_core.errors import ShadowlaneError
from shadow_core.replay import Envelope, Handshake
from shadow_core.run import Call, Run
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store.uncovered import UncoveredTools
from shadow_worker.agent_target import AgentTarget, client_session
from shadow_worker.door import Door
from shadow_worker.participants import Compared
from shadowlane._doctor._results import Results
from shadowlane._doctor._safety import check_safety
from shadowlane.backtest.config import parse_budget
from shadowlane.canary.jobs import step
from shadowlane.canary.records import Rollout, Stage
from shadowlane.canary.store import Canary
from shadowlane.cases._smoke import run_smoke
from shadowlane.cases.store import CaseResults
from shadowlane.config import Config, Store
from shadowlane.drills.worker import DrillRunner
from shadowlane.explain.explaining import explain
from tests.shadowlane.cases.conftest import cli  # noqa: F401

UNCOVERED = {"steps": [{"ask": "notify", "arguments": {"text": "hi"}}]}
COVERED = {"steps": [{"ask": "lookup", "arguments": {"key": "a"}}]}
JSON = {"content-type": "application/json"}
REQUEST = Request("POST", "/conformance", [*JSON.items()], json.dumps(UNCOVERED).encode())
NAMED = "the tool `notify` uncovered"


def started(processes, walled):
    env = {"SHADOWLANE_MODE": "shadow", "SHADOWLANE_VERSION": "v2", "SHADOWLANE_BUILD": "b"}
    port = free_port()
    processes.asgi("examples.conformance_app:app", port, env, walled=walled).wait_for_port(port)
    return f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def agent(module_processes):
    return started(module_processes, walled=True)


@pytest.fixture(scope="module")
def bare_agent(module_processes):
    return started(module_processes, walled=False)


@pytest.fixture
def old_agent():
    body = b'{"format": 1, "mode": "shadow", "version": "v2", "build": "b"}'
    head = b"HTTP/1.1 200 OK\r\nx-shadowlane-mode: shadow\r\nContent-Length: %d\r\n\r\n"
    with RawUpstream() as upstream:
        upstream.reply = reply_with(head % len(body) + body)
        yield upstream.url
    assert {received.head[:3] for received in upstream.received} <= {b"GET"}


@pytest.fixture(params=["uncovered", "no wall", "too old"])
def unsafe(request, agent, bare_agent, old_agent):
    """The config's keys, and what the user must be told."""
    return {
        "uncovered": ({"candidate": {"url": agent}}, NAMED),
        "no wall": ({"candidate": {"url": bare_agent}}, "not behind the wall"),
        "too old": ({"candidate": {"url": old_agent}}, "upgrade its `dryrun`"),
    }[request.param]


@pytest.fixture
def config_with(agent, redis_url, agent_name):
    return lambda **keys: Config(
        name=agent_name, redis_url=redis_url, primary={"url": agent}, **keys
    )


@pytest.fixture
def case(tmp_path):
    path = tmp_path / "case.yaml"
    path.write_text(yaml.safe_dump({"requests": [{"path": "/conformance", "json": UNCOVERED}]}))
    return path


async def standing(store):
    tools = await UncoveredTools(store.link).standing(await store.status.read())
    return [each.tool for each in tools]


@pytest.mark.parametrize("by_url", [False, True])
def test_cases_run_stops(cli, unsafe, case, tmp_path, by_url):  # noqa: F811
    keys, told = unsafe
    path = tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump({"name": "a", "primary": keys["candidate"]} | keys))
    agent = keys["candidate"]["url"] if by_url else "candidate"
    result = cli("cases", "run", case, "-c", path, "--agent", agent)
    assert (result.status, told in " ".join(result.err.split())) == (2, True), result


def test_cases_run_goes_on_once_the_config_calls_the_tool_a_read(cli, agent, case, tmp_path):  # noqa: F811
    (tmp_path / "shadowlane.yaml").write_text("tools: {notify: read}")
    assert cli("cases", "run", case, "--agent", agent).status == 0


async def test_a_smoke_run_fails_and_tells_the_workers(config_with, unsafe, case):
    keys, told = unsafe
    async with Store(config_with(smoke={"cases": str(case)}, **keys)) as store:
        await run_smoke(store)
        [result] = await CaseResults(store.link).smoke()
        assert (result.passed, told in result.problems[0]) == (False, True)
        assert await standing(store) == ["notify"] * (told == NAMED)


async def test_explain_stops(config_with, unsafe):
    keys, told = unsafe
    config = config_with(**keys)
    capture = Captured(Mirrored("r", 0, REQUEST, Response(200), 1), Run("r", "v1"))
    with pytest.raises(ShadowlaneError, match=told):
        await explain("extra:x", config, config.candidate, [capture], parse_budget("1M"), True)


async def test_drills_stop_and_tell_the_workers(config_with, unsafe):
    keys, told = unsafe
    config = config_with(drills={"share": 1, "faults": "lookup:429"}, **keys)
    async with Store(config) as store, client_session() as session:
        door = Door.of(config, store)
        await door.add("candidate", AgentTarget("candidate", config.candidate, session)).refresh()
        door.note("primary", Run("r", "v1", offered=["lookup"]), {})
        envelope = Envelope("r", REQUEST, [Call("lookup")])
        harmless = replace(envelope, request=replace(REQUEST, body=json.dumps(COVERED).encode()))
        for each in (envelope, harmless):
            await DrillRunner(store).after_comparison(Compared(None, each, *[None] * 3, "p", door))
        totals = (await store.status.read()).totals
        reason = "uncovered_tool" if told == NAMED else "agent_unavailable"
        drilled = {name: count for name, count in totals.items() if name.startswith("drill")}
        assert drilled == {f"drills_skipped|{reason}": 2}
        assert await standing(store) == ["notify"] * (told == NAMED)


async def test_a_refresh_forgets_no_tokens_until_the_day_ends(config_with, monkeypatch):
    config = config_with(worker={"tokens_per_day": 400})
    async with Store(config) as store:
        door = Door.of(config, store)
        (await door.refresh()).tokens_today += 400  # as a worker does before its commit
        await door.refresh()
        assert door.halt_reason() == "budget_spent"
        monkeypatch.setattr("shadow_store.status._today", lambda: "2999-01-01")
        await door.refresh()
        assert door.halt_reason() is None


@pytest.mark.parametrize("pause", [False, True])
async def test_a_read_only_stage_says_why_it_gets_no_traffic(config_with, unsafe, pause):
    keys, told = unsafe
    with RawUpstream() as canary:
        body = Handshake("live", "v2", "b").to_json()
        head = b"HTTP/1.1 200 OK\r\nx-shadowlane-mode: live\r\nContent-Length: %d\r\n\r\n"
        canary.reply = reply_with(head % len(body) + body)
        config = config_with(canary={"url": canary.url}, **keys)
        async with Store(config) as store, client_session() as session:
            door = Door.of(config, store)
            watch = door.add("candidate", AgentTarget("candidate", config.candidate, session))
            await watch.refresh()
            door.note("primary", Run("r", "v1", offered=["lookup"]), {})
            with pytest.raises(ShadowlaneError, match=told):
                await door.replay("candidate", Envelope("r", REQUEST))
            await door.refresh()
            await store.status.report("worker", 60, {"candidate": watch.status()}, None)
            await store.status.set_paused(pause, "test")
            rollout = Rollout("r", "v2", "b", "v1", [Stage("read_only", 1, 0, 1)])
            await Canary(store.link).move(None, *rollout.after("start", time.time(), "", "", []))
            await step(store, config.canary)
            progress = await Canary(store.link).progress(rollout)
    assert ("paused" if pause else told) in progress.waiting_for


async def test_doctor_says_to_upgrade(config_with):
    out = Results()
    await check_safety(config_with(), {"primary": Handshake("live", "v1", "b", protocol=1)}, out)
    [(level, side, text)] = out.lines
    assert (level, side, text.endswith("upgrade its `dryrun`")) == ("problem", "primary", True)


@pytest.mark.slow
def test_the_read_only_stage_serves_no_run_that_called_an_uncovered_tool(
    processes, redis_url, agent
):
    with RawUpstream() as primary:
        gateway = Gateway(
            processes,
            redis_url,
            primary.url,
            candidate={"url": agent},
            canary={"url": primary.url},
            mirror={"conversation": "header:X-Id"},
            worker={"handshake_every": "100ms"},
        )
        rollout = Rollout("r", "v2", "b", "v1", [Stage("read_only", 1, 0, 1)])
        started = rollout.after("start", time.time(), "", "", [])
        gateway.in_store(lambda store: Canary(store.link).move(None, *started))

        def is_served(steps):
            body, headers = json.dumps(steps).encode(), JSON | {"X-Id": "a"}
            return gateway.request("POST", "/conformance", body, headers).body != b"ok"

        wait_for(lambda: is_served(COVERED))
        gateway.in_store(lambda store: store.status.set_paused(True, "test"))
        wait_for(lambda: not is_served(COVERED))
        assert gateway.metric("read_only_total", result="paused") == 1
        gateway.in_store(lambda store: store.status.set_paused(False, "test"))
        wait_for(lambda: is_served(COVERED))

        # It is stopped before the tool runs, so requests that do not ask for it are still safe.
        assert (is_served(UNCOVERED), is_served(COVERED)) == (False, True)
        assert gateway.metric("read_only_total", result="uncovered_tool") == 1
        wait_for(lambda: gateway.in_store(standing) == ["notify"])
