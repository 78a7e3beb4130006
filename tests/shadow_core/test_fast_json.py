"""The faster ways to read and write JSON give just what `json` does. Digests depend on it."""

import json
import random

import pytest

from shadow_core.sent_requests import as_text
from shadow_core.wire.shapes import loads

CHARACTERS = [*map(chr, range(0x200)), "\u2028", "\ufeff", "\uffff", "中", "😀"]
NUMBERS = [0, -0.0, 1.0, 1e-7, 1e16, 0.00001, 10**30, True, None, float("inf")]


def plainly(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@pytest.mark.parametrize("seed", range(20))
def test_long_text_is_written_and_read_as_json_does(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices(CHARACTERS, k=3000)) + "\ud83d" * (seed % 4 == 0)
    for value in (text, {"role": "user", text[:9]: text}, {"text": text, "n": NUMBERS[seed % 10]}):
        assert as_text(value) == plainly(value)
        assert plainly(loads(json.dumps(value).encode())) == plainly(value)


@pytest.mark.parametrize(
    "written", ["-0", "1E400", "0.1e-320", "NaN", '{"a":1,"b":2,"a":3}', "[" * 300 + "]" * 300]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_long_body_is_read_as_json_reads_it(written, encoding):
    body = f'["{"x" * 3000}", {written}]'.encode(encoding)
    assert repr(loads(body)) == repr(json.loads(body))
