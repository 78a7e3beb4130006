"""Secrets that no field of a body names: on the tape, in a URL, or in a form with no type."""

import json
import random
import string

import pytest

from diffing import compare
from dryrun.replay._tape import Tape
from shadow_core.config.mirror import MirrorConfig
from shadow_core.config.policy import Policy
from shadow_core.credentials import Credentials
from shadow_core.replay import Envelope
from shadow_core.run import AskedCall, Call, Raised, Run, Turn
from shadow_core.secret_shapes import tape_stand_in
from shadow_core.stand_ins import StandIns, as_on_tape
from shadow_core.traffic import Request, Response
from tests.shadow_core.test_secrets import FORMATS, masked, masked_json

TOKEN = "madeUp4711x0815madeUp42"
KEY = "sk-" + TOKEN


def taped(run, asked=b"{}", answered=b"{}", keep=(), kind="application/json", target="/"):
    stand_ins = StandIns(
        Request("POST", "/", [], asked), Response(200, [("content-type", kind)], answered), keep
    )
    stand_ins.add_query(target)
    return Run.from_json(stand_ins.written(run))


@pytest.mark.parametrize(
    "call",
    [
        Call("login", result={"access_token": TOKEN}),
        Call("login", result=json.dumps({"session": {"token": TOKEN}})),
        Call("login", result=str({"refresh_token": TOKEN})),
        Call("get_access_token", result=TOKEN),
        Call("search", {"api_key": TOKEN}),
        Call("fetch", {"headers": [["Authorization", f"Bearer {TOKEN}"]]}),
        Call("fetch", {"url": f"https://shop.example/reset?user=7&token={TOKEN}"}),
        Call("shell", {"line": f"curl -H 'Authorization: Bearer {TOKEN}' shop.example"}),
        Call("shell", {"line": f"git clone https://{TOKEN}@git.example/shop"}),
        Call("shell", result=f"HOME=/root\nDB_PASSWORD={TOKEN}\n"),
        Call("notes", result=f"The key is {KEY}, says Ann."),
        Call("connect", raised=Raised("OSError", f"no postgres://ann:{TOKEN}@db/shop")),
        Call("exchange", {"code": TOKEN, "redirect_uri": "https://shop.example"}),
    ],
)
def test_a_secret_that_only_the_tape_holds_is_replaced_wherever_it_recurs(call):
    said = KEY if call.tool == "notes" else TOKEN
    run = Run("r", turns=[Turn(text=f"Using {said}")], calls=[call, Call("next", {"with": said})])
    got = taped(run)
    assert TOKEN.encode() not in got.to_json()
    assert got.stand_ins == [got.calls[1].arguments["with"]] == [tape_stand_in(said)]


def test_a_proposals_secret_and_any_number_of_secrets_are_replaced():
    lines = "\n".join(f"password={TOKEN}{n:03} redis://:{n:03}{TOKEN}@cache" for n in range(200))
    turn = Turn(asked=[AskedCall("set_password", {"password": "hunter2!"})])
    got = taped(Run("r", turns=[turn], calls=[Call("dump", result=lines)])).to_json()
    assert TOKEN.encode() not in got
    assert b"hunter2" not in got


@pytest.mark.parametrize(
    "result",
    [
        {"next_page_token": TOKEN, "order": TOKEN, "token": "USDC"},
        {"credentials": {"expiry": "2026-01-01T00:00:00Z", "scope": "orders.read"}},
        {"code": "ORDER_NOT_FOUND_404", "state": "failed"},
        {"code": "SUMMER2026SALE", "state": "CA"},
        f"https://files.example/a?X-Amz-Security-Token={TOKEN}&X-Amz-Signature=f00dfeed0123",
        "password = form.get_password2()\ntoken: str = response.token",
        "postgres://ann:${DB_PASSWORD}@db, https://shop.example/?api_key=YOUR_API_KEY",
        "https://social.example/@ann, ssh://git@git.example:22/shop, ann:x@example.com",
    ],
)
def test_what_is_no_secret_stays_on_the_tape(result):
    run = Run("r", calls=[Call("get", result=result), Call("reset_password", result="email_sent")])
    assert taped(run) == run


@pytest.mark.parametrize(
    "where",
    [
        {"asked": json.dumps({"text": f"my token is {TOKEN}"}).encode()},
        {"answered": json.dumps({"answer": f"Yours is {TOKEN}."}).encode()},
        {"answered": b"data: madeUp\n\ndata: 4711x0815madeUp42\n\n", "kind": "text/event-stream"},
        {"target": f"/orders/{TOKEN}"},
        {"keep": ["token"]},
    ],
)
def test_what_a_replay_gets_in_clear_stays_on_the_tape(where):
    run = Run("r", turns=[Turn(text=f"Yours is {TOKEN}.")], calls=[Call("get", {"token": TOKEN})])
    assert taped(run, **where) == run


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("api_key", TOKEN, TOKEN + "x"),
        ("pin", 4711, 1234),
        ("password", "sunshine", "moonshine"),
        ("token", "6f1e2d3c-0000-4aaa-8bbb-0123456789ab", "6f1e2d3c-0000-4aaa-8bbb-0123456789ac"),
        ("dsn", "postgres://postgres:postgres@db/shop", "postgres://postgres:other@db/shop"),
        ("header", f"key {KEY}", f"key {KEY}x"),
    ],
)
def test_an_agents_own_secret_matches_the_tape_and_a_wrong_one_shows(name, right, wrong):
    def writing(value):
        return Run("r", calls=[Call("pay", {name: value}, "write")])

    primary = taped(writing(right))
    assert primary.calls[0].arguments != {name: right}
    envelope = Envelope("r", Request("POST", "/"), primary.calls, stand_ins=primary.stand_ins)
    for value, is_same in ((right, True), (primary.calls[0].arguments[name], True), (wrong, False)):
        assert (Tape(envelope).find_write("pay", {name: value}) == 0) == is_same
        shadow = as_on_tape(primary, writing(value)).run(writing(value))
        assert compare(primary, shadow, None, Policy()).candidate_diff.effects_match == is_same


def test_a_tapes_stand_in_confirms_no_guess():
    assert len({tape_stand_in(f"{pin:04}") for pin in range(10_000)}) == 16
    chance = random.Random(0)
    words = ("".join(chance.choices(string.ascii_lowercase, k=8)) for _ in range(5_000))
    assert len(set(map(tape_stand_in, words))) == 256


def test_a_candidate_that_gives_out_a_token_of_the_tape_leaks():
    primary = taped(Run("r", calls=[Call("login", {}, "read", result={"token": TOKEN})]))
    primary.answer = "Welcome"
    candidate = Run("r", calls=primary.calls, answer=f"Welcome, {primary.calls[0].result}")
    findings = compare(primary, candidate, None, Policy()).candidate_diff.findings
    assert [each.key for each in findings] == ["leak:secret"]


@pytest.mark.parametrize("kind", ["", "text/plain", "application/octet-stream"])
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    "fields",
    [
        {"password": TOKEN},
        {"dsn": f"postgres://ann:{TOKEN}@db/shop"},
        {"text": f"Why does amqp://ann:p%40{TOKEN}@mq:5672 fail?"},
        {"back": f"https://shop.example/back?code={TOKEN}&state=s"},
        {"back": f"https://shop.example/back#access_token={TOKEN}"},
    ],
)
def test_a_body_loses_its_secret_whatever_type_it_claims(kind, form, fields):
    got = masked(FORMATS[form][1]({"user": "annabel"} | fields).encode(), kind)
    assert TOKEN.encode() not in got
    assert b"annabel" in got
    assert masked(got, kind) == got


def test_only_the_password_of_a_url_changes():
    sent = {"dsn": "postgres://postgres:postgres@db", "text": "Is postgres up?", "db": "postgres"}
    assert masked_json(sent) == sent | {"dsn": "postgres://postgres:Standin1@db"}
    assert masked(b"user=ann%20b&password=my+word\n", "") == b"user=ann%20b&password=Stand-in1\n"
    assert masked_json({"body": "user=ann&pin=4711"}) == {"body": "user=ann&pin=9998"}
    assert masked(b'{"dsn": "redis:\\/\\/:abc@db"}') == b'{"dsn": "redis://:Standin1@db"}'


@pytest.mark.parametrize("form", ["json", "deep", "in_text", "form"])
@pytest.mark.parametrize(
    "fields",
    [
        {"grant_type": "authorization_code", "code": "made-up-code"},
        {"code": "made-up-code-1", "state": "s"},
        {"code": "4/0made-up-4711"},
        {"code": "made4711made0815made"},
        {"authorization_code": "made-up-code"},
    ],
)
def test_an_oauth_code_gets_a_stand_in(form, fields):
    kind, write = FORMATS[form]
    body = write(fields).encode()
    assert b"made" not in masked(body, kind)
    assert masked(body, kind, keep=["code", "authorizationcode"]) == body


@pytest.mark.parametrize(
    ("target", "is_secret"),
    [
        ("/back?code={}&state=s", True),
        ("/oauth/callback?code={}", True),
        ("/back?iss=shop&code={}", True),
        ("/coupons?code={}", False),
    ],
)
def test_an_oauth_code_in_the_query_leaves_the_copy_and_the_tape(target, is_secret):
    code = "made-up-code-1"
    sent, left = target.format(code), "shadowlane-placeholder" if is_secret else code
    assert Credentials(MirrorConfig()).target(sent) == target.format(left)
    assert Credentials(MirrorConfig(keep_query=["code"])).target(sent) == sent
    run = taped(Run("r", calls=[Call("exchange", {"given": code})]), target=sent)
    assert run.calls[0].arguments == {"given": left}
