"""Conversations as they are found with no `mirror.conversation`."""

import json

import pytest

from shadow_core.config.mirror import MirrorConfig
from shadow_core.conversation_keys import counted_by, opens_session
from shadow_core.sampling import Sampler
from shadow_core.traffic import Mirrored, Request, Response, conversation_digest


def keyed(sampler, body=None, target="/chat", headers=None, reply=None, reply_headers=None):
    def encoded(value):
        return value if isinstance(value, bytes) else json.dumps(value or {}).encode()

    request = Request("POST", target, [*(headers or {}).items()], encoded(body))
    response = Response(200, [*(reply_headers or {}).items()], encoded(reply))
    return sampler.keyed(Mirrored("1", 0, request, response, 1))


def conversations(bodies):
    sampler = Sampler(MirrorConfig())
    return [keyed(sampler, body).conversation for body in bodies]


@pytest.mark.parametrize(
    ("source", "parts"),
    [
        ("json:conversation_id", {"body": {"user_id": "u", "conversation_id": "k1"}}),
        ("json:sessionId", {"body": {"sessionId": "k1"}, "headers": {"cookie": "sid=s"}}),
        (
            "json:config.configurable.thread_id",
            {"body": {"config": {"configurable": {"thread_id": "k1"}}}},
        ),
        ("json:conversation.id", {"body": {"conversation": {"id": "k1"}}}),
        ("json:chat_id", {"body": {"messages": ["x" * 99_999], "chat_id": "k1"}}),
        ("json:user", {"body": {"session_id": "default", "user": "k1"}}),
        ("form:session_id", {"body": b"text=hi&session_id=k1"}),
        ("header:x-conversation-id", {"headers": {"x-user-id": "u", "x-conversation-id": "k1"}}),
        ("cookie:sessionid", {"headers": {"cookie": "theme=dark; sessionid=k1"}}),
        ("query:thread_id", {"target": "/chat?thread_id=k1"}),
        ("path:/sessions/{id}", {"target": "/apps/a/users/u1/sessions/k1/run"}),
        ("response:json:session_id", {"body": {"user": "u"}, "reply": {"session_id": "k1"}}),
        ("response:json:thread_id", {"reply": b'data: {"thread_id": "k1"}\n\ndata: [DONE]\n\n'}),
        ("response:json:id", {"target": "/threads", "reply": {"id": "k1"}}),
        ("response:cookie:sid", {"reply_headers": {"set-cookie": "sid=k1; Path=/"}}),
    ],
)
def test_the_best_of_the_usual_keys_is_found_and_named(source, parts):
    found = keyed(Sampler(MirrorConfig()), **parts)
    assert (found.conversation, found.keyed_by) == (conversation_digest("k1"), source)
    assert keyed(Sampler(MirrorConfig(conversation="none")), **parts).conversation is None


@pytest.mark.parametrize(
    "parts",
    [
        {"target": "/v1/chat/completions", "reply": {"id": "chatcmpl-1"}},
        {"target": "/chat/v2"},
        {"target": "/chats/stream"},
        {"body": {"ticket": {"user_id": 7}, "session_id": None, "user": True}},
        {"reply": {"user_id": "someone that was looked up"}},
        {"body": b"[" * 10_000},
    ],
)
def test_other_ids_are_no_keys(parts):
    assert keyed(Sampler(MirrorConfig()), **parts).conversation is None


def test_a_key_that_everyone_shares_gives_way():
    found = conversations({"session_id": "web", "user_id": f"u{n % 50}"} for n in range(200))
    assert len(set(found[2:])) == 50
    found = conversations({"user": "the-frontend", "text": n} for n in range(300))
    assert (len(set(found[:200])), set(found[200:])) == (1, {None})


def test_a_key_that_is_new_each_time_gives_way_to_the_user():
    found = conversations({"session_id": f"s{n}", "user_id": f"u{n % 7}"} for n in range(210))
    assert len(set(found[50:])) == 7


def test_it_does_not_hide_that_a_request_is_a_repeat():
    sampler = Sampler(MirrorConfig())
    found = [keyed(sampler, reply={"session_id": f"s{n}"}).conversation for n in range(100)]
    assert set(found[50:]) == {None}


def test_real_conversations_of_a_few_users_stay_apart():
    bodies = ({"thread_id": f"t{n // 2}", "user_id": f"u{n // 2 % 7}"} for n in range(1000))
    assert len(set(conversations(bodies))) == 500


def test_nothing_more_is_recorded_until_a_response_has_given_out_a_key():
    sampler = Sampler(MirrorConfig(sample=0.01))
    assert sum(sampler.may_be_sampled(None) for _ in range(1000)) < 100
    assert opens_session(keyed(sampler, reply={"session_id": "s"}))
    assert all(sampler.may_be_sampled(None) for _ in range(100))


def test_the_key_in_use_is_said():
    assert counted_by({}) is None
    assert "set mirror.conversation" in counted_by({"": 3})
    assert "json:user (5 requests); 3 had no key" in counted_by({"": 3, "json:user": 5})
