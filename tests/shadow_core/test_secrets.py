"""One definition of a secret, as capture and storage apply it."""

import gzip
import html
import json
import random
import string
import uuid
import zlib
from urllib.parse import urlencode

import pytest

from diffing import compare
from shadow_core.config.mirror import MirrorConfig
from shadow_core.config.policy import Policy
from shadow_core.redact import Redactor
from shadow_core.run import AskedCall, Call, Raised, Run, Turn
from shadow_core.secret_names import is_secret_field, may_hold_secret, names_a_secret
from shadow_core.sent_requests import (
    ModelRequests,
    SentMessage,
    SentRequest,
    Setup,
    as_text,
    digest_of,
)
from shadow_core.stand_ins import StandIns
from shadow_core.traffic import Request, Response

SECRET = [
    "password",
    "password confirmation",
    "confirm password",
    "new password 2",
    "passwd",
    "pwd",
    "pass",
    "passphrase",
    "passcode",
    "aws secret access key",
    "secret access key",
    "access key",
    "api key",
    "api keys",
    "client secret",
    "private key",
    "secret key base",
    "credentials",
    "cookies",
    "otp",
    "totp code",
    "pin",
    "card pin",
    "cvv",
    "cvv 2",
    "ssn",
    "card number",
    "token",
    "access token",
    "refresh token",
    "id token",
    "session token",
    "csrf token",
    "jwt",
    "authorization",
    "mfa code",
    "verification code",
    "recovery codes",
    "password hash",
    "security answer",
]
ORDINARY = [
    "max tokens",
    "max completion tokens",
    "page token",
    "next page token",
    "next token",
    "prompt tokens",
    "tokens",
    "token count",
    "token type",
    "conversation key",
    "session id",
    "thread id",
    "idempotency key",
    "sort key",
    "key",
    "shipping",
    "spin",
    "pinned",
    "pin code",
    "passenger",
    "bypass",
    "compass",
    "author",
    "auth provider",
    "signature",
    "thought signature",
    "password policy",
    "secret santa",
    "code",
    "country code",
    "keyword",
    "boarding pass",
]


def spelt(name, chance):
    words = name.split()
    return chance.choice(
        [
            "_".join(words),
            "-".join(words),
            "_".join(words).upper(),
            "".join(map(str.title, words)),
            words[0] + "".join(map(str.title, words[1:])),
            f"user[{'_'.join(words)}]",
            f"user.{'_'.join(words)}",
        ]
    )


def multipart(fields):
    part = '--b0\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    return "".join(part.format(*each) for each in fields.items()) + "--b0--\r\n"


def xml(template):
    def write(fields):
        tags = ((k.replace("[", ".").strip("]"), html.escape(v)) for k, v in fields.items())
        return f"<login>{''.join(template.format(*each) for each in tags)}</login>"

    return write


JSON = "application/json"
FORMATS = {
    "json": (JSON, json.dumps),
    "deep": (JSON, lambda fields: json.dumps({"a": [{"b": fields}]}, ensure_ascii=False)),
    "in_text": (JSON, lambda fields: json.dumps({"arguments": json.dumps(fields)})),
    "pairs": (JSON, lambda f: json.dumps([{"Name": k, "Value": v} for k, v in f.items()])),
    "lists": (JSON, lambda fields: json.dumps({"headers": list(fields.items())}, indent=1)),
    "spaced": (JSON, lambda fields: json.dumps(fields, indent=2, separators=(",", " : "))),
    "curl": ("application/x-www-form-urlencoded", json.dumps),
    "form": ("application/x-www-form-urlencoded", urlencode),
    "multipart": ("multipart/form-data; boundary=b0", multipart),
    "elements": ("text/xml", xml("<w:{0} kind='x'>{1}</w:{0}>")),
    "attributes": ("text/xml", xml('<a {}="{}"/>')),
    "named": ("text/xml", xml('<param name="{}">{}</param>')),
    "members": ("text/xml", xml("<m><name>{}</name><value>{}</value></m>")),
}


def masked(body, kind=JSON, keep=()):
    request = Request("POST", "/", [("content-type", kind)], body)
    return StandIns(request, Response(200), keep).message(request).body


def masked_json(value, **options):
    return json.loads(masked(json.dumps(value).encode(), **options))


@pytest.mark.parametrize("form", FORMATS)
def test_capture_and_storage_take_every_secret_and_nothing_else(form):
    kind, write = FORMATS[form]
    chance, redactor = random.Random(form), Redactor()
    for name in SECRET * 3:
        core = "Z" + "".join(chance.choices(string.ascii_letters, k=9)) + "7"
        secret = core + "".join(chance.choices("é&\"'<\\/%+", k=chance.randrange(3)))
        ordinary = {
            spelt(n, chance): f"plain-{chance.random()}" for n in chance.sample(ORDINARY, 4)
        }
        clean = write(ordinary).encode()
        assert masked(clean, kind) is clean
        assert redactor.text(clean.decode()) == clean.decode()
        fields = [*ordinary.items(), (field := spelt(name, chance), secret)]
        body = write(dict(chance.sample(fields, len(fields))))
        assert is_secret_field(field)
        assert names_a_secret(field)
        assert may_hold_secret(body), body
        once = masked(body.encode(), kind)
        assert masked(once, kind) == once
        for text in (once.decode(), redactor.text(body)):
            assert core not in text, body
            assert all(value in text for value in ordinary.values()), body


@pytest.mark.parametrize(
    "body",
    [
        {"token": "USDC", "pin": True, "has_password": False, "password": None, "cookies": 12},
        {
            "pwd": "/home/ann",
            "credentials": "MD and PhD",
            "page_token": "eyJhbGciOi.eyJzdWIiOiIx.x",
        },
        {"properties": {"password": {"title": "NewPassword", "type": "string"}}},
        {"card": {"title": "Open orders", "number": 1200}, "query": 'status: "open"'},
        {"required": ["password", "user_name"], "auth": {"provider": "google-oauth2"}},
        b'data: {"token": "ORD-123456"}\n\ndata: {"token": " password"}\n\n',
        b"\xff\xfe\x00 password=",
    ],
)
def test_what_a_replay_works_on_survives(body):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    assert masked(body) == body


def test_stand_ins_keep_shape_and_sameness():
    sent = {"old_password": "a", "password": "hunter2-hunter2!", "password2": "hunter2-hunter2!"}
    sent |= {"old_password": "before!1", "otp": "012345", "pin": 4711, "token": str(uuid.uuid4())}
    sent |= {"card_number": "4242 4242 4242 4242", "authorization": "Bearer abc.def.123"}
    sent |= {"access": "eyJhbGciOiJI.eyJzdWIiOiIx.c2ln"}
    got = masked_json(sent)
    assert all(got[name] != value for name, value in sent.items())
    assert got["password"] == got["password2"] != got["old_password"]
    assert (len(got["otp"]), got["otp"].isdecimal(), len(str(got["pin"]))) == (6, True, 4)
    assert isinstance(got["pin"], int)
    assert uuid.UUID(got["token"]).version == 4
    assert Redactor().text(got["card_number"]) == "[card]"
    assert got["authorization"].startswith("Bearer ")
    assert masked_json(sent, keep={"otp"})["otp"] == "012345"


def test_a_stream_loses_its_secret_fields():
    body = b'data: {"token": "Hello"}\r\n\r\ndata: {"access_token": "made-up"}\r\n\r\n'
    assert masked(body, "text/event-stream") == body.replace(b"made-up", b"Stand-in1")


def test_a_compressed_body_and_a_binary_part():
    body = multipart({"password": "hunter2!", "file": "\udcff\0"}).encode(errors="surrogateescape")
    headers = [("content-type", "multipart/form-data; boundary=b0"), ("content-encoding", "gzip")]
    request = Request("POST", "/", [*headers, ("content-length", "1")], gzip.compress(body))
    got = StandIns(request, Response(200)).message(request)
    assert got.body == body.replace(b"hunter2!", b"Stand-in1")
    assert got.headers == [headers[0], ("content-length", str(len(got.body)))]


def login_run(password, otp, token, key, streamed=False):
    said = {"role": "user", "content": f"Log in with {password}\n{otp}, for order 1493817."}
    asked = {"word": password, "code": otp}
    message = SentMessage(digest_of(as_text(said)), "user", as_text(said))
    reply = zlib.compress(json.dumps({"arguments": json.dumps(asked)}).encode(), 1)
    kind = "text/event-stream" if streamed else JSON
    sent = SentRequest(0, digest_of("s" + message.digest), 0, [0], 0, reply, kind)
    return Run(
        "r",
        turns=[Turn(asked=[AskedCall("login", asked)])],
        calls=[
            Call("login", asked, result={"value": token}),
            Call("orders", {"with": key}, raised=Raised("KeyError", repr(password))),
        ],
        requests=ModelRequests([Setup("s")], [message], [sent]),
    )


def test_the_run_is_the_one_that_the_stand_ins_would_have_given():
    request = Request("POST", "/", [], json.dumps({"password": 'p"\\ö12', "otp": 493817}).encode())
    response = Response(200, [], b'{"access_token": "made-up-session"}')
    stand_ins = StandIns(request, response)
    stand_ins.add_query("/?api_key=made-up-key&page_token=1493817")
    replaced = json.loads(stand_ins.message(request).body)
    token = json.loads(stand_ins.message(response).body)["access_token"]
    real = 'p"\\ö12', 493817, "made-up-session", "made-up-key"
    expected = login_run(*replaced.values(), token, "shadowlane-placeholder")
    assert stand_ins.run(login_run(*real)) == expected
    assert stand_ins.run(login_run(*real, streamed=True)).requests.sent[0].response is None


def test_a_shadows_own_token_equals_the_primarys_but_a_new_or_wrong_one_shows():
    request = Request("POST", "/", [], b'{"password": "Stand-in1"}')
    primary = StandIns(request, Response(200, [], b'{"token": "Stand-in51", "jwt": "Stand-in52"}'))
    answered = {"api_key": "leaked-key", "token": "its-own-token", "jwt": "Stand-in1"}
    response = Response(200, [], json.dumps(answered).encode())
    shadow = StandIns(request, response)
    shadow.follow(primary, Run("r"))
    assert json.loads(shadow.message(response).body) == answered | {"token": "Stand-in51"}


@pytest.mark.parametrize(
    "query",
    [
        "X-Amz-Expires=60&X-Amz-Signature=f00dfeed0123",
        "sv=2024&sig=f00dfeed%2B0123&sp=r",
        "Expires=1&amp;Signature=f00dfeed~0123",
        "X-Goog-Signature=f00dfeed0123",
        "key=f00dfeed0123",
    ],
)
def test_a_signed_url_is_stored_without_its_signature(query):
    value = {"result": [f"See (https://files.example/a.pdf?page=12345678&{query}) today"]}
    for redactor in (Redactor(), Redactor().narrowed([value])):
        (text,) = redactor.value(value)["result"]
        assert "f00dfeed" not in text
        assert text.startswith("See (https://files.example/a.pdf?page=12345678&")
        assert text.endswith(") today")


def test_no_damaged_body_raises():
    chance = random.Random(0)
    pieces = ["\\ud800", "\udcff", '"', "<", "=", "\r\n", "[" * 2000, "9" * 5000, "-1", "\0", "é"]
    for kind, write in list(FORMATS.values()) * 60:
        secret = chance.choice(["1 -", "000", "hunter2", "Bearer x", "a" * 9000, "(*\\"])
        body = write({"password": secret, "text": f"see {secret}"})
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(body))
            body = body[:at] + chance.choice(pieces) + body[at + chance.randrange(3) :]
        assert isinstance(masked(body.encode(errors="surrogateescape"), kind), bytes)
        assert isinstance(Redactor().text(body), str)


@pytest.mark.parametrize(
    ("given", "expected"),
    [("Stand-in51", "admin-123"), ("admin-123", "Stand-in51"), ("Stand-in510", "Stand-in51")],
)
def test_a_shadow_that_was_given_the_right_secret_and_answers_another_shows(given, expected):
    request = Request("POST", "/", [], b"{}")
    primary = StandIns(request, Response(200, [], b'{"password": "Stand-in51"}'))
    response = Response(200, [], b'{"password": "admin-123"}')
    shadow = StandIns(request, response)
    shadow.follow(primary, Run("r", calls=[Call("new_password", {}, result={"value": given})]))
    assert json.loads(shadow.message(response).body) == {"password": expected}


TOKEN = "made-up-4711"


@pytest.mark.parametrize(
    ("headers", "body", "keep", "is_replaced"),
    [
        ({"Authorization": f"Bearer {TOKEN}"}, "", [], True),
        ({"X-Api-Key": TOKEN}, "", [], True),
        ({"X-Upstream": f"Bearer {TOKEN}"}, "", [], True),
        ({"Cookie": f'theme=dark; sessionid="{TOKEN}"'}, "", [], True),
        ({"Cookie": f"basket={TOKEN}"}, "", [], False),
        ({"X-Auth-User": TOKEN}, "", [], False),
        ({"X-Page-Token": TOKEN}, "", [], False),
        ({"X-Api-Key": TOKEN}, "", ["X-API-Key"], False),
        ({"Cookie": f"session={TOKEN}"}, "", ["cookie"], False),
        ({"Cookie": f"session={TOKEN}", "X-Thread": TOKEN}, "", [], False),
        ({"Cookie": f"session={TOKEN}"}, json.dumps({"thread": TOKEN}), [], False),
    ],
)
def test_a_headers_credential_leaves_the_tape_unless_a_replay_gets_it(
    headers, body, keep, is_replaced
):
    def run_with(token):
        return Run("r", calls=[Call("orders", {"as": f"Bearer {token}"}, result=[token])])

    messages = Request("POST", "/", [], body.encode()), Response(200)
    stand_ins = StandIns(*messages, MirrorConfig(keep_headers=keep).kept_names)
    stand_ins.add_headers([(k.encode(), v.encode()) for k, v in headers.items()], *messages)
    expected = run_with("shadowlane-placeholder" if is_replaced else TOKEN)
    assert stand_ins.written(run_with(TOKEN)) == expected.to_json()


@pytest.mark.parametrize(
    "body",
    [
        {"query": 'mutation { login(user: "ann", password: "4242424242424242") { token } }'},
        {"query": '\nmutation {\n a(input: {apiKey:"4242424242424242", user: "ann"})\n}'},
        {"user": "ann", "card": {"number": "4242424242424242"}},
        {"creditCard": {"holder": "ann", "number": 4242424242424242}},
        [{"AttributeName": "password", "AttributeValue": "4242424242424242", "of": "ann"}],
    ],
)
def test_a_secret_that_only_its_surroundings_name_gets_a_stand_in(body):
    expected = json.dumps(body).replace("4242424242424242", "4000000000000010")
    assert masked(json.dumps(body).encode()).decode() == expected


@pytest.mark.parametrize("name", ["password", "otp", "pin", "api_key", "card_number"])
def test_a_write_of_the_wrong_secret_shows_and_of_the_right_one_does_not(name):
    body = json.dumps({f"old_{name}": "471147", name: "081508"}).encode()
    request = Request("POST", "/", [], body)
    stand_ins = StandIns(request, Response(200))
    old, new = json.loads(stand_ins.message(request).body).values()

    def writing(value):
        return Run("r", calls=[Call("change", {name: value}, "write")])

    primary = stand_ins.run(writing("081508"))
    compared = compare(primary, writing(old), writing(new), Policy())
    assert (len(compared.candidate_diff.findings), compared.control_diff.findings) == (1, [])
