"""The shortcuts of the search for secrets find all that reading the whole text finds."""

import random

from shadow_core.secret_names import _searches, may_hold_secret

PROSE = "Nothing of note is said here, at some length. " * 40
NAMES = ["password", "API_Key", "api%5Bkey%5D", "pin2", "token_hash", "code", "Card", "other", ""]
BETWEEN = ["", "", " ", "\n", "      ", " value", " xsi:type", "]", "\\", "\0", "\1"]
MARKS = [*"\\\"'<>:=\n", "==", '":', '": {', '":"', "%22", "%5c", "%3D", "%3A%2F%2F", ""]
VALUES = ["abcdefgh12", "sk-", "eyJ", "BEARER ", "basic+", "me%40", " ", "0 ="]


def fragments():
    chance = random.Random(0)
    for _ in range(4000):
        yield "".join(map(chance.choice, (MARKS, NAMES, BETWEEN, MARKS, VALUES)))


def test_in_long_prose():
    anywhere = _searches()[0]
    texts = [f"{PROSE}{each}{PROSE}" for each in fragments()]
    assert [text for text in texts if may_hold_secret(text) != anywhere(text)] == []
    assert 500 < sum(map(anywhere, texts)) < 3500


def test_in_text_with_too_many_marks_for_a_shortcut():
    assert may_hold_secret("<a>" * 1000 + "<password>x</password>")
    assert not may_hold_secret("<a>" * 1000)


def test_in_the_parameters_inside_json():
    anywhere, _, _, in_parameters, *_ = _searches()
    texts = [f'{{"text": "a == b {each}"}}' for each in fragments()]
    found = [text for text in texts if in_parameters(text) and anywhere(text)]
    assert len(found) > 50 and all(may_hold_secret(text, is_json=True) for text in found)
