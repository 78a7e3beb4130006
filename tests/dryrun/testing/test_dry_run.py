import asyncio
import contextlib
import os
import socket
import sys
import tempfile
import threading
from pathlib import Path

import httpx
import pytest

import dryrun
from dryrun.runtime._recorder import recording
from dryrun.testing import Reply, ScriptedModel
from dryrun.testing._dry_run import DryRun
from harness.processes import free_port
from tests.shadowlane.cases import shop
from tests.shadowlane.cases.support import case_from, refund_case


@contextlib.contextmanager
def failing(message, **options):
    with pytest.raises(AssertionError, match=message), DryRun(**options) as dry_run:
        yield dry_run


def test_stubs_answer_in_order_and_keep_their_calls():
    with DryRun() as dry_run:
        dry_run.stub(shop.get_order, LookupError, {"total": 5})
        refund = dry_run.stub("refund")
        answers = [shop.careful("A-1"), shop.careful("A-2"), shop.careful("A-3")]
    assert answers == ["Sorry, please try later.", "Refunded A-2.", "Refunded A-3."]
    assert refund.calls == [{"order_id": "A-2", "amount": 5}, {"order_id": "A-3", "amount": 5}]
    assert [call.tool for call in dry_run.effects] == ["refund", "refund"]


def test_a_write_that_is_not_stubbed_fails_the_test_though_the_agent_hides_it():
    with failing(
        r'refund \{"order_id": "A-1", "amount": 5\} is a write that is not stub'
    ) as dry_run:
        dry_run.stub(shop.get_order, {"total": 5})
        assert shop.careful("A-1") == "Sorry, please try later."


def test_a_write_from_a_thread_without_the_tests_context_is_seen_too():
    with failing("not stubbed"), recording(None), contextlib.suppress(PermissionError):
        shop.refund("A-1", 5)


def test_a_stub_holds_arguments_to_the_real_signature():
    with failing("a call of refund does not fit its signature: .*bad 'amount'") as dry_run:
        dry_run.stub(shop.get_order, {"total": "a lot"})
        dry_run.stub(shop.refund)
        shop.careful("A-1")
    with DryRun() as dry_run:
        dry_run.stub(shop.refund, strict=False)
        with pytest.raises(TypeError, match="unexpected keyword"):
            shop.refund("A-1", 5, rush=True)
        assert dry_run.findings == ["invalid:refund"]


def test_a_mistake_in_a_stub_is_not_taken_for_the_tools_failure():
    with failing("there is no tool 'refnd': is it 'refund'") as dry_run:
        dry_run.stub("refnd")
    with failing("the stub of get_order does not fit") as dry_run:
        dry_run.stub(shop.get_order, does=lambda id: {})
        shop.careful("A-1")
    with DryRun() as dry_run, pytest.raises(TypeError, match="is not a tool"):
        dry_run.stub(shop.careful)


def test_a_side_effect_outside_any_tool_fails_the_test(tmp_path):
    with failing("blocked side effect: file: .*log"), contextlib.suppress(OSError):
        (tmp_path / "log").write_text("x")
    assert not (tmp_path / "log").exists()


def test_only_servers_in_the_tests_own_process_can_be_reached(processes):
    port = free_port()
    processes.python("-m", "http.server", "--bind", "127.0.0.1", port).wait_for_port(port)
    with failing(f"tried to connect to 127.0.0.1:{port}"), contextlib.suppress(OSError):
        socket.create_connection(("127.0.0.1", port)).close()
    with DryRun(connect=[f"127.0.0.1:{port}"]):
        assert httpx.get(f"http://127.0.0.1:{port}").status_code == 200
    with socket.create_server(("127.0.0.1", 0)) as own, DryRun():
        socket.create_connection(own.getsockname()).close()


def test_a_name_is_refused_before_it_is_looked_up():
    with failing("tried to connect to name.invalid"), contextlib.suppress(OSError):
        sys.audit("socket.getaddrinfo", "name.invalid", 443, 0, 0, 0)  # what a lookup does first


def ask(url, text="Hello"):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    return httpx.post(f"{url}/v1/chat/completions", json=body)


def test_the_scripted_model_answers_a_client_that_points_elsewhere():
    with ScriptedModel() as elsewhere, DryRun() as dry_run:
        dry_run.model.then(Reply(status=429), "Hi")
        assert ask(elsewhere.url).status_code == 429
        assert ask(elsewhere.url).json()["choices"][0]["message"]["content"] == "Hi"
        assert (dry_run.model.calls, elsewhere.calls) == (2, 0)
        assert [turn.text for turn in dry_run.run.turns] == ["Hi"]


def test_a_script_that_runs_out_fails_the_test():
    with failing("the script ran out at call 1") as dry_run:
        ask(dry_run.model.url)


def test_the_process_is_put_back(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "real")
    before, was_shadow = dict(os.environ), dryrun.is_shadow()
    with DryRun() as dry_run:
        assert dryrun.is_shadow()
        assert os.environ["OPENAI_API_KEY"] != "real"
        os.environ["LEFT_BEHIND"] = "1"
        assert Path(tempfile.mkdtemp()).parent == dry_run.folder
    assert (dict(os.environ), dryrun.is_shadow()) == (before, was_shadow)
    assert not dry_run.folder.exists()


@dryrun.state.load(merge=lambda loaded, _, saved: [*loaded, saved["note"]])
def notes() -> list[str]:
    raise AssertionError("a test loaded real state")


@dryrun.state.save
def add_note(note: str) -> None:
    raise AssertionError("a test saved real state")


def test_a_snapshot_restores_the_folder_the_environment_and_state():
    with DryRun() as dry_run:
        dry_run.state["notes"] = ["seeded"]
        add_note("kept")
        (dry_run.folder / "a").write_text("kept")
        snapshot = dry_run.snapshot()
        for _ in range(2):
            dry_run.state["notes"].append("dropped")
            add_note("dropped")
            (dry_run.folder / "a").write_text("dropped")
            (dry_run.folder / "b").mkdir()
            os.environ["DROPPED"] = "1"
            assert notes() == ["seeded", "dropped", "kept", "dropped"]
            dry_run.restore(snapshot)
            assert notes() == ["seeded", "kept"]
            assert [path.read_text() for path in dry_run.folder.iterdir()] == ["kept"]
            assert "DROPPED" not in os.environ
    with DryRun():
        assert notes() == []


def test_a_drill_exposes_an_agent_that_retries_a_429_for_ever():
    with failing("had to be stopped: made more than 1000 tool calls; loop:get_order") as dry_run:
        dry_run.fault(shop.get_order, 429)
        shop.stubborn("A-1")


@pytest.mark.parametrize(
    ("agent", "found"), [(shop.stubborn, ["repeated_write:refund"]), (shop.careful, [])]
)
def test_a_drill_exposes_an_agent_that_refunds_twice_after_a_timeout(agent, found):
    with DryRun() as dry_run:
        dry_run.stub(shop.get_order, {"total": 5})
        dry_run.stub(shop.refund)
        dry_run.fault(shop.refund, "timeout", nth=1)
        agent("A-1")
        assert dry_run.findings == found


def test_faults_by_probability_follow_the_seed():
    def results(seed):
        with DryRun(seed=seed) as dry_run:
            dry_run.stub(shop.get_order, {"total": 5})
            dry_run.fault("*", "empty", probability=0.5)
            return [shop.get_order("A-1") for _ in range(20)]

    assert results(1) == results(1) != results(2)
    assert {} in results(1)


@dryrun.read
async def price(item: str) -> int:
    return len(item)


async def test_one_of_parallel_calls_fails_and_latency_only_delays():
    with DryRun() as dry_run:
        dry_run.fault(price, "one_of_parallel")
        results = await asyncio.gather(*map(price, ["a", "bb", "ccc"]), return_exceptions=True)
        assert [isinstance(each, Exception) for each in results].count(True) == 1
    with DryRun() as dry_run:
        dry_run.fault(price, "latency", seconds=0.05)
        assert await price("bb") == 2
        assert dry_run.run.calls[0].seconds >= 0.04


def test_a_fault_that_does_not_exist_is_refused():
    with DryRun() as dry_run, pytest.raises(ValueError, match="kind: Input should be 'timeout'"):
        dry_run.fault(price, "slow")


def test_a_case_runs_in_process_and_under_a_drill(tmp_path):
    case = refund_case(tmp_path / "a.yaml", "stubborn")
    with DryRun() as dry_run:
        assert [run.answer for run in dry_run.check(case, shop.api, trials=2)] == [
            "Refunded A-1."
        ] * 2
        dry_run.fault("refund", "timeout", nth=1)
        with pytest.raises(AssertionError, match="the case a failed:\n  repeated `refund`"):
            dry_run.check(case, "tests.shadowlane.cases.shop:api")


def test_a_cases_app_is_started_and_stopped():
    from fastapi import FastAPI, Request

    events = []

    @contextlib.asynccontextmanager
    async def lifespan(_):
        yield {"greeting": "hello"}
        events.append(threading.current_thread().name)

    app = FastAPI(lifespan=lifespan)

    @app.get("/café")
    def greet(request: Request):
        return request.state.greeting

    case = case_from("requests: {method: get, path: /café, expect: {answer: {equals: hello}}}")
    with DryRun() as dry_run:
        dry_run.check(case, app)
    assert len(events) == 1


def test_a_cases_recorded_responses_stand_in_for_the_model_only_when_asked():
    body = '{"choices": [{"message": {"content": "recorded"}, "finish_reason": "stop"}]}'
    case = case_from(f"requests: {{path: /, responses: [{{body: '{body}'}}]}}")

    def app(environ, start_response):
        start_response("200 OK", [])
        return [ask(dry_run.model.url).json()["choices"][0]["message"]["content"].encode()]

    with DryRun() as dry_run:
        dry_run.model.then("scripted")
        assert dry_run.check(case, app, recorded=True)[0].answer == "recorded"
        assert dry_run.check(case, app)[0].answer == "scripted"
        with pytest.raises(AssertionError, match="has no `responses`"):
            dry_run.check(case_from("requests: {path: /}"), app, recorded=True)
