"""Bedrock's and Ollama's forms, and the usage that Anthropic reports apart."""

import json
import random

import pytest

from shadow_core.run import Run
from shadow_core.wire import TurnReader, hosted_writes, model_call, read_turn, with_model
from shadow_worker.prices import price
from tests.dryrun.models.providers import CONVERSE_EVENTS, MESSAGE, OLLAMA_LINES, event_stream

BODIES = [
    ("bedrock", event_stream(CONVERSE_EVENTS)),
    ("ollama", "\n".join(map(json.dumps, OLLAMA_LINES)).encode()),
    ("ollama", "\r\n".join(json.dumps(line, indent=2) for line in OLLAMA_LINES).encode()),
]
ARN = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-5-20250929-v1:0"


def read_in_pieces(api, body, rng):
    reader, at = TurnReader(api), 0
    while at < len(body):
        reader.feed(body[at : (at := at + rng.randint(1, 40))])
    return reader.finish()


@pytest.mark.parametrize(("api", "body"), BODIES, ids=["bedrock", "ollama", "indented"])
def test_a_stream_reads_alike_at_any_split_and_damage_never_raises(api, body):
    rng, whole = random.Random(1), read_turn(api, 200, body)
    assert (whole.text, whole.asked[0].arguments, whole.tokens) == ("Looking", {"id": "A1"}, 15)
    for _ in range(100):
        assert read_in_pieces(api, body, rng) == whole
        assert read_turn(api, 200, body[: rng.randrange(len(body) - 2)]).tokens is None
        damaged = bytearray(body)
        damaged[rng.randrange(len(body))] = rng.randrange(256)
        read_in_pieces(api, bytes(damaged), rng).to_json()


def test_an_exception_in_bedrocks_stream_fails_the_turn():
    error = {"error": {"type": "throttlingException", "message": "Slow down"}}
    assert read_turn("bedrock", 200, event_stream([CONVERSE_EVENTS[1], error])).error == "Slow down"


@pytest.mark.parametrize("written", [ARN, ARN.replace("/", "%2F").replace(":", "%3A")])
def test_an_arn_is_read_priced_and_replaced_however_it_is_encoded(written):
    path = f"/model/{written}/converse"
    call = model_call("POST", path, b'{"messages": []}')
    assert call.model == ARN
    assert with_model(call, path, "amazon.nova")[0] == "/model/amazon.nova/converse"
    turn = read_turn("bedrock", 200, BODIES[0][1])
    turn.model, turn.provider = call.model, "bedrock-runtime.us-east-1.amazonaws.com"
    price(Run("r", turns=[turn]))
    assert turn.cost > 0


def test_a_tool_that_bedrock_runs_is_a_write_unless_it_is_known():
    tools = [{"toolSpec": {}}, {"systemTool": {"name": "nova_grounding"}}]
    body = {"messages": [], "toolConfig": {"tools": [*tools, {"systemTool": {"name": "mail"}}]}}
    assert hosted_writes(model_call("POST", "/model/m/converse", json.dumps(body))) == ["mail"]


def priced(**usage):
    turn = read_turn("anthropic", 200, json.dumps(MESSAGE | {"usage": usage}).encode())
    price(Run("r", turns=[turn]))
    return turn


def test_iterations_are_summed_and_each_is_priced_alone_with_its_own_model():
    said = {"input_tokens": 30_000, "output_tokens": 1000}
    compaction = {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3000}
    advice = {"type": "advisor_message", "model": "claude-opus-4-5", **said}
    turn = priced(**said, iterations=[compaction, advice, {"type": "message", **said}])
    assert (turn.input_tokens, turn.output_tokens) == (240_000, 5000)
    # Per million: Sonnet $3 and $15 below 200,000 tokens of input, Opus $5 and $25.
    assert turn.cost == pytest.approx((210_000 * 3 + 4000 * 15 + 30_000 * 5 + 1000 * 25) / 1e6)


def test_a_cache_write_for_an_hour_costs_twice_the_input_price():
    kept = {"ephemeral_1h_input_tokens": 60_000, "ephemeral_5m_input_tokens": 40_000}
    turn = priced(
        input_tokens=0, output_tokens=0, cache_creation_input_tokens=100_000, cache_creation=kept
    )
    assert turn.cost == pytest.approx((60_000 * 6 + 40_000 * 3.75) / 1e6)
