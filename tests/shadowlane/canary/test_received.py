import gzip
import json
import random

import pytest
from hypothesis import given, settings, strategies as st

from shadowlane.canary._received import ReplyReader, UsualReplies, route_name, route_of

JSON, EVENTS = b"Content-Type: application/json\r\n", b"content-type: text/event-stream\r\n"
ANSWER = b'{"answer": "Saved.", "cost": 3}'
TOKEN = b'event: token\ndata: {"text": "a word"}\n\n'
DONE, ERROR = b"event: done\ndata: {}\n\n", b'event: error\ndata: {"message": "down"}\n\n'
ROUTE = route_of(b"POST", b"/chat")


def reply(body, lines=JSON, status=200, method=b"POST", is_complete=True):
    reader = ReplyReader()
    reader.begin(lines)
    for start in range(0, len(body), 1000):
        reader.add(body[start : start + 1000])
    return reader.reply(method, status, is_complete)


def used_to(*replies):
    usual = UsualReplies()
    for each in replies * 20:
        usual.learn(ROUTE, each)
    return usual


@pytest.mark.parametrize(
    ("received", "failure"),
    [
        (reply(ANSWER), None),
        (reply(b"", status=307), "status 307"),
        (reply(b"", status=304), None),
        (reply(b"", method=b"OPTIONS"), None),
        (reply(b"", status=204), "an empty body"),
        (reply(b"", EVENTS, is_complete=False), "an empty body"),
        (reply(b"", status=None, is_complete=False), "no answer before the client left"),
        (reply(ANSWER[:9]), "broken JSON"),
        (reply(ANSWER[:9], is_complete=False), "broken JSON"),
        (reply(json.dumps({"answer": "a" * 100_000}).encode()), None),
        (reply(TOKEN * 5000 + ERROR, EVENTS), "an error reported under status 200"),
        (
            reply(gzip.compress(b'{"error": "down"}'), JSON + b"Content-Encoding: gzip\r\n"),
            "an error reported under status 200",
        ),
    ],
)
def test_a_reply_that_gives_the_user_nothing_is_named(received, failure):
    assert received.failure == failure


@pytest.mark.parametrize(
    ("received", "lack"),
    [
        (reply(b'{"answer": "Done.", "cost": 1, "new": true}'), None),
        (reply(json.dumps({"answer": "a" * 100_000, "cost": 1}).encode()), None),
        (reply(b'{"reply": "Done.", "cost": 1}'), "a response without `answer` (text)"),
        (reply(b'{"answer": null, "cost": 1}'), "a response without `answer` (text)"),
        (reply(b"<p>Sign in", b"Content-Type: text/html\r\n"), "type html in place of type json"),
    ],
)
def test_a_reply_may_have_more_than_the_primarys_but_not_less(received, lack):
    usual = used_to(reply(ANSWER), reply(b'{"answer": "a", "cost": 1, "sometimes": 1}'))
    assert usual.lack(ROUTE, received) == lack
    assert usual.lack(route_of(b"POST", b"/users/ann/chat"), received) == lack


@pytest.mark.parametrize("tokens", [3, 200, 5000])
def test_a_stream_of_any_length_must_end_as_the_primarys_do(tokens):
    usual = used_to(reply(TOKEN * tokens + DONE, EVENTS))
    assert "`done`" in usual.lack(ROUTE, reply(TOKEN * tokens, EVENTS))
    long_ending = b'event: done\ndata: {"all": "%b"}\n\n' % (b"a" * 40_000)
    for body in (TOKEN + DONE, TOKEN * 9000 + DONE, TOKEN + long_ending):
        assert usual.lack(ROUTE, reply(body, EVENTS)) is None
    assert "`done`" in usual.lack(ROUTE, reply(TOKEN, EVENTS, is_complete=False))
    assert usual.lack(ROUTE, reply(TOKEN + DONE, EVENTS, is_complete=False)) is None


def test_users_who_leave_early_do_not_change_how_a_stream_must_end():
    usual = used_to(reply(TOKEN + DONE, EVENTS), reply(TOKEN, EVENTS, is_complete=False))
    assert "`done`" in usual.lack(ROUTE, reply(TOKEN, EVENTS))


def test_a_route_is_named_without_an_address():
    assert route_name(route_of(b"GET", b"/v1/users/ann@shop.example/x")) == "GET /v1/users/*/x"


def test_ids_in_a_path_make_no_routes_of_their_own():
    assert route_of(b"POST", b"/v1/threads/a81f/runs") == b"POST /v1/threads/*/runs"


@settings(max_examples=50)
@given(st.binary(), st.sampled_from([JSON, EVENTS, b"", b"Content-Encoding: gzip\r\n"]))
def test_a_reply_never_lacks_what_it_taught(start, lines):
    received = reply(start + random.Random(0).randbytes(len(start) * 4000), lines)
    assert used_to(received).lack(ROUTE, received) is None


def test_a_lack_that_was_accepted_in_shadow_excuses_only_itself():
    usual = used_to(reply(b'{"answer": "a", "usage": {"cost": 1}}'))
    accepted = {"response:field:usage"}
    assert "`usage`" in usual.lack(ROUTE, reply(b'{"answer": "a"}'))
    assert usual.lack(ROUTE, reply(b'{"answer": "a"}'), accepted) is None
    assert "`answer`" in usual.lack(ROUTE, reply(b'{"reply": "a"}'), accepted)
    assert usual.lack(ROUTE, reply(b"{}", status=201), {"response:status"}) is None
