import gzip
import json

import pytest
from hypothesis import given, strategies as st

from shadow_core import RecordError
from shadow_core.redact import Redactor
from shadow_core.traffic import decoded_body

KEY = "sk-" + "a1B2" * 8


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        (f"my key is {KEY}.", KEY),
        ("write to ann.lee+x@mail.example.com", "ann.lee"),
        ("/chat?to=ann%40example.com", "ann"),
        ("card 4242 4242 4242 4242, thanks", "4242"),
        ("card 4242-4242-4242-4242", "4242"),
        ("card 4242424242424242 12 30", "4242"),
        ("Authorization: Basic dXNlcjpodW50ZXIy", "dXNl"),
        ("postgres://app:hunter2@db/shop", "hunter2"),
        ('{"user": {"api_key": "hunter 2"}}', "hunter"),
        ('cut off: {"password": "hunter 2", "a', "hunter"),
        ("/login?access_token=hunter2&page=1", "hunter2"),
    ],
)
def test_sensitive_text_is_hidden_at_any_depth(text, hidden):
    assert hidden not in Redactor().text(text)
    assert hidden not in json.dumps(Redactor().value({"a": [{"b": text}]}))


@pytest.mark.parametrize(
    "text",
    ["order 4242424242424241", "at 1735120000000", "3 passengers", '{"max_tokens": 5}', "task-1"],
)
def test_ordinary_text_is_left_alone(text):
    assert Redactor().text(text) == text


def test_the_users_patterns_and_fields_are_hidden():
    redactor = Redactor([r"^CUST-\d+$"], ["date_of_birth"])
    value = {"id": "CUST-12", "dateOfBirth": "1990-01-01", "n": 4242424242424242, "city": "Oslo"}
    assert redactor.value(value) == {
        "id": "[redacted]",
        "dateOfBirth": "[redacted]",
        "n": "[card]",
        "city": "Oslo",
    }


def test_different_emails_stay_different_and_equal_ones_equal():
    first, second, again = map(Redactor().text, ["a@example.com", "b@example.com", "a@example.com"])
    assert first == again != second


def test_long_text_is_cut_after_redaction_and_counted():
    redactor = Redactor(max_text=20)
    assert "sk-" not in redactor.text("x" * 10 + " " + KEY + " " + "y" * 50)
    assert redactor.cuts == 1


SAMPLES = st.sampled_from([KEY, "a@example.com", "4242424242424242", "token", "password=x", "ok"])
VALUES = st.recursive(
    SAMPLES | st.text(max_size=8) | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(SAMPLES, inner, max_size=3),
)


@given(VALUES)
def test_the_quick_path_misses_nothing_that_a_full_walk_finds(value):
    never_quick = Redactor([r"(?!)"])
    assert Redactor().value(value) == never_quick.value(value)
    assert Redactor().narrowed([value]).value(value) == never_quick.value(value)


def test_a_compressed_body_is_decoded_up_to_the_limit_and_no_further():
    headers = [("content-encoding", "gzip")]
    assert decoded_body(headers, gzip.compress(b"ab") + gzip.compress(b"c"), 3) == b"abc"
    with pytest.raises(RecordError, match="expands past 1000 bytes"):
        decoded_body(headers, gzip.compress(bytes(10**7)), 1000)


@pytest.mark.parametrize("start", ["", "ann@" + "x" * 60 + ".com ", "token=" + "y" * 70 + " "])
@pytest.mark.parametrize(
    "secret", ["sk-" + "Z" * 30, 'password: "Z Z' + " Z" * 60_000 + '"'], ids=len
)
def test_a_long_text_is_cut_first_and_never_leaves_half_a_secret(start, secret):
    redactor = Redactor(max_text=100)
    for before in (90, 100, 32_090, 64_090, 64_100):
        # What comes before shrinks when redacted, which moves the secret towards the kept part.
        filler = ((start or "a ") * 40_000)[: before - 1] + " "
        stored = redactor.text(filler + secret + " b" * 100_000)
        assert "Z" not in stored and stored.endswith("[cut]") and len(stored) < 110


def test_a_large_value_keeps_its_shape_and_loses_its_secrets():
    part = {"image": "A" * 2**20, "note": json.dumps({"token": {"a": "Z"}, "pad": "p" * 10**5})}
    stored = Redactor(max_text=40).value({"messages": [{"content": [part], "to": ["a@b.co"]}]})
    [message] = stored["messages"]
    assert message["content"][0]["image"] == "A" * 40 + "… [cut]"
    assert "Z" not in json.dumps(stored) and message["to"][0].startswith("[email-")


@pytest.mark.parametrize("before", ["卡号", "номер", "\\n", "\\u53f7"])
@pytest.mark.parametrize(
    ("secret", "label"),
    [
        ("4000056655665556", "[card]"),
        ("\u3000".join(["\uff14\uff12" * 2] * 4), "[card]"),
        *((gap.join(["4242"] * 4), "[card]") for gap in " \u00a0\u202f\u3000\u2011"),
        ("sk-" + "a1" * 12, "[secret]"),
        ("AKIA" + "A" * 16, "[secret]"),
        ("eyJabcdefgh.abcdefgh.abc", "[secret]"),
    ],
)
def test_a_secret_needs_no_space_beside_a_letter_of_another_script_or_an_escape(
    before, secret, label
):
    value = {"memo": f"{before}{secret}です"}
    assert Redactor().narrowed([value]).value(value) == {"memo": f"{before}{label}です"}


@pytest.mark.parametrize("address", ["иван@почта.example", "müller@b.example"])
def test_an_email_spelled_with_escapes_is_redacted_whole(address):
    redacted = Redactor().value({"result": json.dumps({"to": address})})
    assert json.loads(redacted["result"]) == {"to": Redactor().text(address)}
