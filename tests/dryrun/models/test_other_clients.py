"""Bedrock, Ollama, WebSockets, requests and what goes with a model call, in a shadow process."""

import pytest

from tests.dryrun.models.providers import TURN, outcomes_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def outcomes():
    return outcomes_of("tests.dryrun.models.other_clients")


def fine(sent, turns=()):
    return {"sent": sent, "turns": list(turns), "blocked": [], "error": None}


def group(outcomes, prefix):
    found = {name: each for name, each in outcomes.items() if name.startswith(f"{prefix} ")}
    assert found
    return found


@pytest.mark.parametrize(
    ("prefix", "expected"), [("turn", fine(1, [TURN])), ("pass", fine(1)), ("silent", fine(0))]
)
def test_what_is_recorded_let_through_or_silenced(outcomes, prefix, expected):
    found = group(outcomes, prefix)
    assert found == dict.fromkeys(found, expected)


def test_each_client_takes_a_reused_turn_unless_it_made_a_container(outcomes):
    found = group(outcomes, "reused")
    # The rest get Anthropic's scripted message, which names a container.
    reusable = ("converse", "converse stream", "ollama", "ollama stream", "requests stream")
    sent = {name: 1 if name.removeprefix("reused ") in reusable else 2 for name in found}
    assert found == {name: fine(times, [TURN]) for name, times in sent.items()}


def test_a_write_that_resembles_one_of_those_is_stopped_once_and_the_error_says_so(outcomes):
    for name, each in group(outcomes, "stop").items():
        assert (each["sent"], each["blocked"]) == (0, ["http"]), name
        assert "a shadow process stopped" in each["error"], name


@pytest.mark.parametrize("name", ["tool runner", "own container"])
def test_a_run_goes_on_with_the_thread_and_container_that_it_made(outcomes, name):
    assert outcomes[name] == fine(2, [TURN, ["Shipped", [], 10, 5, None, False]])


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("other thread", "'thread'"),
        ("other container", "'container'"),
        ("conversation", "'conversation'"),
        ("websocket conversation", "'conversation'"),
        ("thread of an answer", "'thread'"),
    ],
)
def test_stored_state_of_others_is_refused_with_advice_that_survives_the_sdk(outcomes, name, fix):
    each = outcomes[name]
    assert (each["sent"], each["blocked"]) == (0, ["hosted_tool"])
    assert fix in each["error"].replace("\\", "").partition("hosted_tools=")[2]


def test_a_binary_stream_is_kept_as_text_and_given_back_as_it_came(outcomes):
    assert outcomes["kept and given back"] == fine(1, [TURN, TURN])


def test_each_response_on_a_websocket_is_a_turn_but_a_warm_up(outcomes):
    assert outcomes["websocket"] == fine(0, [TURN] * 3)
