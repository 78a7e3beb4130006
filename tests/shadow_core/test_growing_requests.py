"""Parsing only a request's new messages gives what parsing all of it does."""

import json
import random

import pytest

from shadow_core.wire import GrowingRequests, model_call

PATHS = {
    "messages": "/v1/chat/completions",
    "input": "/v1/responses",
    "contents": "/v1/models/m:generateContent",
}
# Text and fields that look like the end of the messages.
TEXTS = ["hi", '],"model":', '"}],"tools":[', "]}", "é\ud83d", "\\", "x" * 2500]
LOOKALIKE = {"list": [1], "model": "other", "tools": []}


def message(rng):
    extra = rng.choice([{}, {}, {}, LOOKALIKE])
    return {"role": rng.choice(["user", "assistant"]), "content": rng.choice(TEXTS)} | extra


def bodies(rng, key):
    fields = {key: [message(rng)], "model": "m", "tools": [LOOKALIKE], "user": "u" * 2500}
    fields = dict(rng.sample(list(fields.items()), len(fields)))
    layout = rng.choice([{}, {"separators": (",", ":")}, {"indent": 1}])
    for _ in range(8):
        yield json.dumps(fields, **layout).encode()
        more = [message(rng) for _ in range(rng.randint(1, 3))]
        fields = fields | rng.choice(
            [
                *[{key: fields[key] + more}] * 6,
                {key: more + fields[key]},
                {key: fields[key][1:] + more},
                {key: [*fields[key], {"content": "no role"}]},
                {key: fields[key] + more, "model": "n"},
                {"tools": fields["tools"] + more},
                {},
            ]
        )


@pytest.mark.parametrize("key", PATHS)
def test_each_request_is_read_as_if_alone(key):
    rng, shortened = random.Random(key), 0
    for _ in range(150):
        requests, calls = GrowingRequests(), []
        for body in bodies(rng, key):
            calls.append((requests.read(PATHS[key], body), model_call("POST", PATHS[key], body)))
        for found, whole in calls:  # at the end, since no later request may change an earlier one
            assert repr(found) == repr(whole)
            if found and found.earlier:
                assert found.body == found.earlier | {key: found.earlier[key] + found.added}
                shortened += 1
    assert shortened > 100


def test_text_that_ends_the_messages_early_is_not_taken_for_messages():
    start = b'{"user":"%b","model":"m","messages":[{"role":"user"}' % (b"u" * 2500)
    requests = GrowingRequests()
    requests.read(PATHS["messages"], start + b"]}")
    call = requests.read(PATHS["messages"], start + b',{"role":"user"}],"stop":["a"]}')
    assert (len(call.body["messages"]), call.body["stop"]) == (2, ["a"])
