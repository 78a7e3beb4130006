import itertools
import json
import re

import pytest
from hypothesis import given, strategies as st

from dryrun.testing import Prompt, Reply
from dryrun.testing._providers import ScriptedAnswer, plain_body, streamed_events
from shadow_core.run import AskedCall, Turn
from shadow_core.wire import TurnReader, read_turn

APIS = ["openai-chat", "openai-responses", "anthropic", "gemini"]
every_api = pytest.mark.parametrize("api", APIS)


def body_of(api, reply, stream):
    request = {"stream_options": {"include_usage": True}}
    answer = ScriptedAnswer(Prompt(api, "m", stream, "", [], [], [], request, {}), reply, 1)
    return b"".join(streamed_events(answer)) if stream else plain_body(answer)


def sse(*events):
    return b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


def read_in_pieces(api, body, cuts, **options):
    reader = TurnReader(api, **options)
    edges = sorted({0, len(body), *(cut % (len(body) + 1) for cut in cuts)})
    for start, end in itertools.pairwise(edges):
        reader.feed(body[start:end])
    return reader.finish()


cuts = st.lists(st.integers(0, 10**6), max_size=30)
arguments = st.dictionaries(st.text(max_size=5), st.integers() | st.text(max_size=20), max_size=3)


@given(
    api=st.sampled_from(APIS),
    stream=st.booleans(),
    text=st.text(max_size=40),
    calls=st.lists(st.tuples(st.sampled_from(["a", "b"]), arguments), max_size=3),
    line_end=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    start=st.sampled_from([b"", b"\xef\xbb\xbf", b"\n"]),
    cuts=cuts,
)
def test_what_was_said_is_what_is_read(api, stream, text, calls, line_end, start, cuts):
    counts = {"input_tokens": 9, "output_tokens": 7, "cached_tokens": 3, "reasoning_tokens": 2}
    body = start + body_of(api, Reply(text, calls=calls, **counts), stream).replace(b"\n", line_end)
    turn = read_in_pieces(api, body, cuts)
    assert (turn.text, [(call.tool, call.arguments) for call in turn.asked]) == (text, calls)
    assert {name: getattr(turn, name) for name in counts} == counts
    assert (turn.error, turn.cut_short) == (None, False)


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@every_api
@pytest.mark.parametrize("stream", [False, True])
def test_a_wrong_type_in_any_place_still_gives_a_turn_that_can_be_stored(api, stream):
    body = body_of(api, Reply("hi", calls=[("a", {"b": 1})]), stream).decode()
    lines = [line[6:] for line in body.splitlines() if line.startswith("data: {")] or [body]
    events = [json.loads(line) for line in lines]
    for holder, key in places(events):
        right = holder[key]
        for wrong in (None, [[]], {"a": {}}, -1, True, 1e99, "\ud800"):
            holder[key] = wrong
            turn = read_turn(api, 200, sse(*events) if stream else json.dumps(events[0]).encode())
            assert Turn.from_json(turn.to_json()).tokens == turn.tokens
        holder[key] = right


@every_api
@pytest.mark.parametrize("stream", [False, True])
def test_missing_usage_is_unknown(api, stream):
    turn = read_turn(api, 200, body_of(api, Reply("hi", usage=False), stream))
    assert (turn.text, turn.input_tokens, turn.output_tokens) == ("hi", None, None)


@every_api
@pytest.mark.parametrize("stream", [False, True])
def test_a_response_past_the_limit_is_cut_short_with_unknown_tokens(api, stream):
    reader = TurnReader(api, max_bytes=1000)
    reader.feed(body_of(api, Reply("word " * 500), stream))
    turn = reader.finish()
    assert (reader.too_large, turn.cut_short, turn.tokens) == (True, True, None)
    assert len(turn.text) <= 1000


def test_a_long_stream_of_small_events_is_within_the_limit():
    body = body_of("openai-chat", Reply("word " * 100), stream=True)
    assert len(body) > 10_000
    assert read_in_pieces("openai-chat", body, [], max_bytes=1000).text == "word " * 100


@every_api
def test_a_stream_reads_the_same_when_each_chunk_is_one_event(api):
    body = body_of(api, Reply("one two", calls=[("a", {"b": 1})]), stream=True)
    ends = [found.end() for found in re.finditer(b"\n\n", body)]
    assert read_in_pieces(api, body, ends) == read_turn(api, 200, body)


@pytest.mark.parametrize("depth", [70, 300, 100_000])
def test_arguments_nested_too_deeply_to_store_are_kept_as_text(depth):
    nested = "[" * depth + "]" * depth
    turn = read_turn(
        "openai-chat", 200, body_of("openai-chat", Reply(calls=[("a", nested)]), False)
    )
    assert Turn.from_json(turn.to_json()).asked[0].arguments == nested


def test_arguments_that_are_not_json_are_kept_as_text():
    turn = read_turn("openai-chat", 200, body_of("openai-chat", Reply(calls=[("a", '{"b')]), True))
    assert turn.asked[0].arguments == '{"b'


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_parallel_calls_stay_apart_when_a_server_does_not_number_them(index):
    def call(call_id, piece):
        opening = {"id": call_id, "function": {"name": "a", "arguments": piece}}
        return delta(
            tool_calls=[index | (opening if call_id else {"function": {"arguments": piece}})]
        )

    body = sse(call("x", '{"n":'), call("", "1}"), call("y", '{"n":2}'))
    expected = [AskedCall("a", {"n": 1}, "x"), AskedCall("a", {"n": 2}, "y")]
    assert read_turn("openai-chat", 200, body).asked == expected


def test_only_the_first_of_several_choices_is_read():
    second = {"choices": [{"index": 1, "delta": {"content": "no"}}]}
    assert read_turn("openai-chat", 200, sse(second, delta(content="yes"))).text == "yes"


def test_a_bare_error_at_the_end_of_a_gemini_stream_is_an_error():
    said = {"candidates": [{"content": {"parts": [{"text": "So"}]}}]}
    error = json.dumps({"error": {"code": 503, "message": "overloaded"}}, indent=2)
    turn = read_turn("gemini", 200, sse(said) + error.encode())
    assert (turn.text, turn.error) == ("So", "overloaded")


def test_gemini_streamed_as_a_json_array_is_read():
    events = body_of("gemini", Reply("one two"), True).replace(b"data: ", b"").split(b"\n\n")
    assert read_turn("gemini", 200, b"[%b]" % b",".join(events[:-1])).text == "one two"


def test_a_proxys_error_page_is_an_error_with_its_status():
    assert read_turn("anthropic", 502, b"<html>Bad gateway</html>").error == "HTTP 502"


def test_built_in_tools_that_the_client_runs_are_asked_calls():
    output = [
        {"type": "web_search_call", "action": {"query": "x"}},
        {"type": "shell_call", "call_id": "1", "action": {"commands": ["ls"]}},
        {"type": "custom_tool_call", "call_id": "2", "name": "sql", "input": "SELECT 1"},
    ]
    turn = read_turn("openai-responses", 200, json.dumps({"output": output}).encode())
    assert turn.asked == [
        AskedCall("shell", {"commands": ["ls"]}, "1"),
        AskedCall("sql", "SELECT 1", "2"),
    ]
