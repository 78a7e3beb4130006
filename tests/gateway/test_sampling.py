from urllib.parse import quote

import pytest
from hypothesis import given, strategies as st
from pydantic import ValidationError

from gateway._connection import Broken
from gateway._http import RequestHead
from gateway._sampling import is_own_path
from harness.raw_gateway import get
from shadow_core.config.mirror import MirrorConfig
from shadow_core.credentials import Credentials
from shadow_core.sampling import Sampler
from shadow_core.traffic import conversation_digest


def kept(name, value="x", **config):
    fields = [(name.lower().encode(), name.encode(), value.encode())]
    return bool(Credentials(MirrorConfig(**config)).headers(fields))


@pytest.mark.parametrize(
    "name",
    [
        "Authorization",
        "Proxy-Authorization",
        "Cookie",
        "X-API-Key",
        "api-key",
        "apikey",
        "X-Auth-Token",
        "X-CSRFToken",
        "X-Amz-Security-Token",
        "Ocp-Apim-Subscription-Key",
        "Cf-Access-Jwt-Assertion",
        "X-Hub-Signature-256",
        "X-Forwarded-Access-Token",
        "X-Client-Secret",
        "X-Session-Id",
        "x-amzn-oidc-data",
        "accessToken",
    ],
)
def test_a_credential_header_is_dropped(name):
    assert not kept(name)
    assert kept(name, keep_headers=[name.upper()])


@pytest.mark.parametrize(
    "name",
    [
        "Content-Type",
        "Idempotency-Key",
        "X-Conversation-Id",
        "X-Max-Tokens",
        "X-Author",
        "X-Keyboard",
    ],
)
def test_an_ordinary_header_is_kept(name):
    assert kept(name)


def test_a_credential_under_an_ordinary_name_is_dropped():
    assert not kept("X-Upstream", "Bearer abcdefghijkl")


def test_set_cookie_is_dropped_whatever_the_config_says():
    assert not kept("Set-Cookie", keep_headers=["set-cookie"])


def test_a_session_id_that_names_the_conversation_is_kept_but_a_token_is_not():
    assert kept("X-Session-Id", conversation="header:x-session-id")
    assert not kept("Authorization", conversation="header:Authorization")


@pytest.mark.parametrize(
    ("target", "cleaned"),
    [
        ("/a?key=s", "/a"),
        ("/a?api_key=s&token=s&q=%zz&&b", "/a?q=%zz&&b"),
        ("/a?q=1&access%5Ftoken=s;sig=s&z", "/a?q=1&z"),
        ("/a;jsessionid=s?q=1", "/a?q=1"),
        ("/a?token=s?s&q=1", "/a?q=1"),
        ("/a?max_tokens=5&page_token=t", "/a?max_tokens=5&page_token=t"),
    ],
)
def test_secret_parameters_are_cut_and_the_rest_is_untouched(target, cleaned):
    assert Credentials(MirrorConfig()).target(target) == cleaned


@pytest.mark.parametrize(
    ("where", "raw"),
    [
        ("header:X-Id", get(lines=b"x-id: a b \r\n")),
        ("cookie:id", get(lines=b'Cookie: odd={"; xid=1\r\nCookie: id="a b"\r\n')),
        ("query:id", get(b"/?id=a+b")),
    ],
)
def test_every_source_gives_a_key_the_same_digest(where, raw):
    sampler = Sampler(MirrorConfig(conversation=where))
    head = RequestHead(None, raw)
    assert sampler.conversation(head.fields, head.target, None) == conversation_digest("a b")


@given(st.lists(st.booleans(), min_size=11, max_size=11), st.integers(0, 3), st.text("/.ab"))
def test_no_encoding_hides_the_replay_route(encoded, rounds, prefix):
    segment = "".join(
        f"%{ord(c):02x}" if yes else c for c, yes in zip(".shadowlane", encoded, strict=True)
    )
    path = f"{prefix}/{segment}/replay"
    for _ in range(rounds):
        path = quote(path, safe="")
    assert is_own_path(path.encode())


def test_a_similar_path_is_the_agents_own():
    assert not is_own_path(b"/docs/shadowlane/x.shadowlane/.shadowlanes/100%")


@given(st.lists(st.binary(max_size=8) | st.sampled_from([b"\r\n", b": ", b"Content-Length", b"1"])))
def test_any_head_is_refused_or_has_no_line_break_in_a_field(parts):
    raw = get(lines=b"".join(parts) + b"\r\n")
    try:
        head = RequestHead(None, raw[: raw.index(b"\r\n\r\n") + 4])
    except Broken as error:
        assert error.cause == "malformed"
    else:
        assert not set(b"".join(name + value for _, name, value in head.fields)) & set(b"\r\n\0")


@pytest.mark.parametrize(
    ("config", "fix"),
    [
        ({"conversation": "X-Conversation-Id"}, "header:NAME"),
        ({"exclude": ["healthz"]}, "/healthz"),
        ({"exclude": [{"path": "chat"}]}, "write /chat"),
    ],
)
def test_a_bad_mirror_config_names_the_fix(config, fix):
    with pytest.raises(ValidationError, match=fix):
        MirrorConfig(**config)
