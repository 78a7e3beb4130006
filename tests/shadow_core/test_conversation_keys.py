import gzip

import pytest
from hypothesis import given, strategies as st
from pydantic import ValidationError

from shadow_core.config.mirror import MirrorConfig
from shadow_core.credentials import Credentials
from shadow_core.sampling import Sampler
from shadow_core.traffic import conversation_digest

KEY = conversation_digest("t 1")


def sampler(*keys, **config):
    return Sampler(MirrorConfig(conversation=list(keys), **config))


def test_the_first_key_that_is_present_is_used():
    keys = sampler("header:x-thread", "json:thread", "query:thread")
    assert keys.conversation([], b"/?thread=other", b'{"thread": "t 1"}') == KEY
    assert keys.conversation([], b"/?thread=t+1", b'{"thread": null}') == KEY
    assert keys.conversation([(b"x-thread", b"")], b"/", b"{") is None


@pytest.mark.parametrize(
    ("pattern", "target", "key"),
    [
        ("/threads/{id}", b"/threads/t%201", KEY),
        ("/threads/{id}", b"/threads/t%201/runs?x=1", KEY),
        ("/apps/*/sessions/{}/run", b"/apps/shop/sessions/t%201/run", KEY),
        ("/threads/{id}/run", b"/threads/t%201/runs", None),
        ("/threads/{id}", b"/threads", None),
    ],
)
def test_a_key_in_the_path(pattern, target, key):
    assert sampler(f"path:{pattern}").conversation([], target, None) == key


@pytest.mark.parametrize(
    ("where", "fields", "body"),
    [
        ("json:thread", [], b'{\n  "thread": "t 1"\n}'),
        ("json:thread", [(b"content-encoding", b"gzip")], gzip.compress(b'{"thread": "t 1"}')),
        ("json:thread", [], b': "thread"\r\n\r\nevent: a\r\ndata:{"thread":"t 1"}\r\n\r\n'),
        ("json:meta.id", [], b'data: {"id": 7}\n\ndata: {"meta": {"id": "t 1"}}\n\ndata: [DONE]'),
        ("json:thread", [], b'{"text": "a"}\n' * 5000 + b'{"thread": "t 1"}\n'),
        ("json:thread", [], b'data: {"thread": null}\n\n' * 5000 + b'data: {"thread": "t 1"}\n\n'),
        ("json:0.thread", [], b'0:"hello"\n2:[{"thread": "t 1"}]\n'),
        ("header:X-Thread", [(b"x-thread", b"t 1")], b""),
        ("cookie:t", [(b"set-cookie", b"a=1; t=2"), (b"set-cookie", b't="t 1"; Path=/')], b""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_key_that_the_server_makes(where, fields, body):
    assert sampler(f"response:{where}").minted_conversation(fields, body) == KEY


@given(st.lists(st.sampled_from([b"\n", b"{", b"[", b'"t"', b":", b"1", b"}", b"data: ", b"\xff"])))
def test_any_response_gives_a_key_or_none(parts):
    key = sampler("response:json:t").minted_conversation([], b"".join(parts))
    assert key is None or len(key) == len(KEY)


def test_a_request_without_a_key_is_recorded_until_its_response_decides():
    keys = sampler("json:thread", "response:json:thread", sample=1e-9)
    assert keys.may_be_sampled(None)
    assert not keys.may_be_sampled(KEY)
    assert not sampler("json:thread", sample=1e-9).may_be_sampled(None)


def test_a_session_header_that_the_server_makes_is_kept():
    config = MirrorConfig(conversation=["json:a", "response:header:X-Session-Id"])
    assert Credentials(config).headers([(b"x-session-id", b"1")]) == [("x-session-id", "1")]


@pytest.mark.parametrize("key", ["response:thread", "response:query:a", "path:/threads", "json:"])
def test_a_bad_key_names_the_forms(key):
    with pytest.raises(ValidationError, match="write"):
        MirrorConfig(conversation=key)
