"""What a stand-in looks like, and the ways in which a text may spell a secret."""

import hashlib
import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

SHORTEST_ANYWHERE = 8  # a shorter value recurs by chance
STAND_IN = re.compile(r"Stand-?in\d|00000000-0000-4000-8000-\d{12}")  # those of digits have no mark

_LONGEST = 64  # of a stand-in
_MOST_BITS = 20
_FIRST_OF_TAPE = 10**7  # eight digits, by which redaction knows these
_UUID = re.compile(r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_NUMBER = re.compile(r"[0-9][0-9 -]*|[0-9a-fA-F]{16,}")


def tape_stand_in(secret: str) -> str:
    """A shadow that has the same secret from its own settings arrives at the same stand-in.

    It keeps one bit of a digest for each character, and 20 at most. That tells a wrong key from the
    right one, and leaves too many values that fit to confirm a guess.
    """
    digest = int.from_bytes(hashlib.sha256(secret.encode(errors="replace")).digest())
    return stand_in(secret, _FIRST_OF_TAPE + digest % 2 ** min(len(secret), _MOST_BITS))


def stand_in(secret: str, number: int) -> str:
    if _UUID.fullmatch(secret):
        return f"00000000-0000-4000-8000-{number:012}"
    if _NUMBER.fullmatch(secret) and len(secret) <= _LONGEST:
        count = sum(map(str.isalnum, secret))
        digits = iter(_digits(count, number))
        return "".join(next(digits) if each.isalnum() else each for each in secret)
    # With a symbol only if the secret has one, and padded so that base64 still decodes.
    is_base64 = re.fullmatch(r"[A-Za-z0-9+/=]+", secret)
    text = f"Standin{number}" if is_base64 else f"Stand-in{number}"
    length = max(len(text), min(len(secret), _LONGEST))
    return text.ljust(length + -length % 4 * bool(is_base64), "x")


def _digits(count: int, number: int) -> str:
    if not 13 <= count <= 19:
        return str(10**count - 1 - number % 10 ** max(1, count - 1))
    start = f"4{number:0{count - 2}}"  # a card's number, with its check digit
    doubled = (int(d) * (2 - i % 2) for i, d in enumerate(reversed(start)))
    return start + str(-sum(sum(divmod(each, 10)) for each in doubled) % 10)


def spellings(secret: str) -> Iterable[str]:
    """As it is, and as JSON, Python's `repr` and a URL write it."""
    raw = secret.encode(errors="replace")
    quoted = json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)
    return {secret, *(each[1:-1] for each in quoted), quote(raw, safe=""), quote_plus(raw)}


def as_pattern(spelling: str) -> str:
    text = re.escape(spelling)
    is_distinct = not spelling.isalpha() and not spelling.isdecimal()
    if is_distinct and (len(spelling) >= SHORTEST_ANYWHERE or spelling[0] + spelling[-1] == ":@"):
        return text
    return rf"{text}(?<![\w-]{text})(?<!\d\.{text})(?![\w]|[.-]\d)"


def is_spelt_in(text: str, secret: str) -> bool:
    return any(each in text and re.search(as_pattern(each), text) for each in spellings(secret))
