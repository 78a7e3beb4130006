import subprocess
import sys
import time

import httpx
import openai
import pytest

from dryrun.testing import Reply, ScriptedModel
from tests.dryrun.models.sdks import APIS, Heard

every_api = pytest.mark.parametrize("api", APIS)
plain_and_streamed = pytest.mark.parametrize("stream", [False, True])
CALLS = [("refund", {"order": "A-1"}), ("refund", {"order": "Ü-2"})]


def say(model, text):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    reply = httpx.post(f"{model.url}/v1/chat/completions", json=body, verify=False).json()
    return (
        reply["error"]["message"] if "error" in reply else reply["choices"][0]["message"]["content"]
    )


@every_api
@plain_and_streamed
def test_real_sdks_read_text_parallel_calls_and_usage(model, sdks, api, stream):
    counts = {"input_tokens": 90, "output_tokens": 20, "cached_tokens": 30, "reasoning_tokens": 5}
    model.then(Reply("On  it now. ", calls=CALLS, **counts))
    assert sdks.ask(api, stream, "two refunds") == Heard("On  it now. ", CALLS, 90, 20)
    prompt = model.prompts[-1]
    assert (prompt.api, prompt.model, prompt.stream) == (api, "some-model", stream)
    assert (prompt.system, prompt.user, prompt.tools) == ("Be brief.", "two refunds", ["refund"])


@every_api
@plain_and_streamed
def test_a_reply_can_be_empty_and_without_usage(model, sdks, api, stream):
    model.then(Reply(usage=False))
    assert sdks.ask(api, stream) == Heard("", [], None, None)


@every_api
def test_a_429_is_raised_by_the_sdk(model, sdks, api):
    model.then(Reply("slow down", status=429))
    with pytest.raises(Exception, match=r"429.*slow down"):
        sdks.ask(api)


def test_an_sdk_retries_a_429_and_both_calls_are_counted(model, sdks):
    before = model.calls
    model.then(Reply(status=429), "second try")
    reply = sdks.openai.with_options(max_retries=1).responses.create(model="m", input="hi")
    assert (reply.output_text, model.calls - before) == ("second try", 2)


@plain_and_streamed
def test_truncated_output_leaves_half_the_arguments(model, sdks, stream):
    model.then(Reply(calls=CALLS[:1], truncate="output"))
    assert sdks.ask("openai-chat", stream).calls == [("refund", '{"order"')]


def test_a_truncated_body_is_not_json(model, sdks):
    model.then(Reply("hello", truncate="body"))
    with pytest.raises((ValueError, openai.APIError)):
        sdks.ask("openai-chat")


def test_a_paced_stream_takes_at_least_its_pauses(model, sdks):
    model.then(Reply("one two three four", pace=0.02))
    started = time.monotonic()
    sdks.ask("gemini", stream=True)
    assert time.monotonic() - started >= 0.08


def test_patterns_come_before_order_and_order_before_the_default():
    with ScriptedModel("first", default=lambda prompt: prompt.user.upper()) as model:
        model.when(r"order \d+", "looking", "found")
        asked = ["order 1", "hi", "order 2", "order 3", "bye"]
        assert [say(model, text) for text in asked] == ["looking", "first", "found", "found", "BYE"]


def test_a_script_that_runs_out_fails_even_if_the_agent_hides_it():
    with (
        pytest.raises(AssertionError, match=r"ran out at call 2.*'again'"),
        ScriptedModel("a") as m,
    ):
        say(m, "once")
        assert "ran out" in say(m, "again")


def test_a_failing_script_function_is_reported():
    with pytest.raises(AssertionError, match="ZeroDivision"), ScriptedModel(lambda _: 1 / 0) as m:
        say(m, "hi")


def test_a_prompt_lists_tool_results_by_name_since_the_user_spoke(model, sdks):
    def called(tool):
        return [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": tool}]},
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "1", "content": "ok"}],
            },
        ]

    said = [{"role": "user", "content": "go"}]
    model.then("done")
    sdks.ask("anthropic", messages=said + called("look") + said + called("refund"))
    assert (model.prompts[-1].results, model.prompts[-1].last) == ([("refund", "ok")], "ok")


def test_the_scripted_model_needs_no_pytest():
    code = "import sys; sys.modules['pytest'] = None; from dryrun.testing import ScriptedModel"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
