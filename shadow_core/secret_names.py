"""What counts as a secret. Capture, storage and export all ask here."""

import enum
import functools
import re
from collections.abc import Mapping
from urllib.parse import unquote_plus

from shadow_core.searching import Search, as_ascii, ascii_search

PLACEHOLDER = "shadowlane-placeholder"  # in a replay, for a credential of a header or a query


class Secrecy(enum.IntEnum):
    NONE = 0
    MAYBE = 1  # a `token` may be a credential, a coin or a piece of a streamed answer
    CERTAIN = 2


# A name is read as lower-case words, and its end decides. A space here is optional.
_CERTAIN = (
    "pass (?:words?|wd|phrase|code)|secrets?|mnemonic|seed phrase|(?:security|secret) answer"
    "|(?:api|access|secret|private|signing|encryption|master|subscription|account|auth) keys?"
    "|(?:access|refresh|api|auth|bearer) tokens?|client assertion|code verifier"
    "|(?:mfa|factor|verification|recovery|backup|security|sms|one time) codes?"
    "|card (?:number|num|no)|social security number|(?:pw|user|token|key) hash"
)
_CERTAIN_WORDS = "pwd|pw|otp|totp|pin|jwt|cvv|cvc|ssn|fa code"  # only as words: not `spin`
_MAYBE = "token|authorization|credentials?|cookies?|connection string|(?:authorization|o?auth) code"
_MAYBE_WORDS = "pass|auth|bearer|salt"
_SUFFIXES = (
    "confirmation|confirm|again|repeat|verify|old|new|current|value|plain|text|string|raw|hash"
    "|digest|header|encoded|base|b|hex|pem|json"
)
_HARMLESS = (
    "(?:page|next|prev|previous|continuation|pagination|paging|cursor|sync|delta|resume|idempotency"
    "|client request|conversation|thread|max|min|input|output|first|last|per|stop|eos|bos|pad)"
    " token|(?:idempotency|sort|partition|cache) key|(?:boarding|bus|day|season|first) pass"
)


def _ending(long: str, words: str) -> re.Pattern[str]:
    names = rf"(?:{long}|\b(?:{words}))".replace(" ", " ?")
    return re.compile(rf"{names}(?: (?:{_SUFFIXES}))*$")


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IS_CERTAIN = _ending(_CERTAIN, f"{_CERTAIN_WORDS}|t?otp code")
_IS_MAYBE = _ending(_MAYBE, _MAYBE_WORDS)
_IS_HARMLESS = re.compile(rf"\b(?:{_HARMLESS.replace(' ', ' ?')})$")
_LONGEST_NAME = 100
_NOT_IN_NAME = re.compile(r"[\W_]")
# Headers and query parameters seldom carry what an agent works on, so there any such word counts.
_SUGGESTS_SECRET = re.compile(
    r"\b(?:auth|oauth|bearer|jwt|key|otp|oidc|pass|pwd|sig|hmac|sid|cert|assertion)\b|authoriz"
    r"|authentic|cookie|credential|passw|passphrase|secret|signature|token\b|[cx]srf"
    r"|(?:api|access|app|auth|private|subscription)key"
)
_SESSION = re.compile(r"session|sessid")
_CREDENTIAL = re.compile(r"(?i:bearer|basic)[ +]\S{8}|sk-[\w-]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.")
# In a pair such as {"name": "password", "value": "..."}, the keys that may hold its name.
_PAIR_NAMES = frozenset(
    ["name", "key", "field", "id", "label", "parameterkey", "fieldname", "attributename"]
)
_PAIR_VALUES = frozenset(
    ["value", "values", "val", "parametervalue", "fieldvalue", "attributevalue"]
)
# `code` is also a coupon, an error or a program, so its neighbours and its form decide.
_OF_OAUTH = frozenset(["granttype", "redirecturi", "codeverifier", "sessionstate", "iss"])
_OAUTH_PATH = re.compile(r"(?i)callback|auth|oidc|sso|log-?in|sign-?in")
_CODE = re.compile(r"[\w.~+/=%|:*!$#-]{8,}")
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*\d|(?:[^A-Z]*[A-Z]){6}).{12}")
_UNBROKEN = re.compile(r"[A-Za-z\d]{20}|^4(?:/|%2F)0")  # the second is Google's
# Text that each known form of key holds.
_KEY_HINTS = (
    r"sk-[\w-]{20}|k_(?:live|test)_|A[KS]IA|AIza|gh[pos]_|github_pat_"
    r"|xox.-|whsec_|eyJ|earer |E KEY-"
)


def plain_name(name: str) -> str:
    """A field's name as the config's lists match it."""
    return _NOT_IN_NAME.sub("", name).lower()


def _words(name: str) -> str:
    return " ".join(_WORD.findall(unquote_plus(name[-_LONGEST_NAME:]))).lower()


@functools.lru_cache(maxsize=4096)
def _secrecy(name: str) -> Secrecy:
    words = _words(name)
    if _IS_HARMLESS.search(words):
        return Secrecy.NONE
    if _IS_CERTAIN.search(words):
        return Secrecy.CERTAIN
    return Secrecy.MAYBE if _IS_MAYBE.search(words) else Secrecy.NONE


def secrecy(name: str) -> Secrecy:
    """Of a field, however it is spelt: `user[password]`, `SecretAccessKey` or `otp2`."""
    return _secrecy(name[-_LONGEST_NAME:])


def is_secret_field(name: object) -> bool:
    return secrecy(str(name)) is not Secrecy.NONE


@functools.lru_cache(maxsize=256)
def names_a_secret(name: str) -> bool:
    """Of a header or a query parameter."""
    words = _words(name)
    suggests = _SUGGESTS_SECRET.search(words) and not _IS_HARMLESS.search(words)
    return bool(suggests) or is_secret_field(name)


def names_a_session(name: str) -> bool:
    return _SESSION.search(_words(name)) is not None


def is_harmless(name: str) -> bool:
    """Such as `page_token`, whatever its value looks like."""
    return _IS_HARMLESS.search(_words(name)) is not None


def looks_secret(value: str) -> bool:
    return _CREDENTIAL.match(value) is not None


def parameter_names(fields: Mapping[str, object], key: str, path: str = "") -> list[str]:
    """The key, and `oauth_code` after a `code` that can be exchanged for a token."""
    if key not in ("code", "Code") or not _CODE.fullmatch(code := str(fields[key])):
        return [key]
    beside = {plain_name(str(name)) for name in fields}
    is_likely = beside & {"state", "clientid"} or _UNBROKEN.search(code)
    is_oauth = beside & _OF_OAUTH or _OAUTH_PATH.search(path) or (is_likely and _RANDOM.match(code))
    return [key, "oauth_code"] if is_oauth else [key]


def names_of(fields: dict[str, object], key: str) -> list[str]:
    """What a value is called: its key, and in a pair of a name and a value, that name too."""
    if key.lower().replace("_", "") not in _PAIR_VALUES:
        return parameter_names(fields, key)
    beside = (v for k, v in fields.items() if str(k).lower().replace("_", "") in _PAIR_NAMES)
    return [key, *(name for name in beside if isinstance(name, str))]


def is_pair(item: object) -> bool:
    """An item of a list such as [["Authorization", "Basic ..."]]."""
    if not (isinstance(item, list) and len(item) == 2 and isinstance(item[0], str)):
        return False
    return len(item[0]) <= _LONGEST_NAME and " " not in item[0]


def may_hold_secret(text: str | bytes, is_json: bool = False) -> bool:
    """A fast search. False only where no field of any format is named or shaped like a secret.

    With `is_json` it is faster still, and passes over what is not a field of JSON.
    """
    text = as_ascii(text)
    anywhere, in_keys, in_other_json, in_parameters, in_userinfo, *_ = _searches()
    if "@" in text and in_userinfo(text):
        return True
    if is_json and not (in_keys(text) or in_other_json(text)):
        return "=" in text and in_parameters(text.replace("=", "=" + _STOP))
    return (len(text) < _LONG_TEXT or _is_worth_reading(text)) and anywhere(text)


def _is_worth_reading(text: str) -> bool:
    """False only where `anywhere` would find nothing. In prose, it looks back from each mark."""
    *_, before_a_mark, escapes, values, cards, codes, _ = _searches()
    most = len(text) + len(text) // _SPARSE
    marked = text
    for mark in "\\\"'<>:=":
        if mark in text:
            marked = marked.replace(mark, "\1" + _STOP, most - len(marked))
            if len(marked) >= most:
                return True
    has_marks = len(marked) > len(text)  # looking for one character is faster than any search
    return (
        (has_marks and (before_a_mark(marked) or cards(text) or codes(text)))
        or ((has_marks or "\n" in text) and values(text))
        or ("%" in text and escapes(text))
    )


def output_may_hold_secret(text: bytes) -> bool:
    """Like `may_hold_secret`, and also true for a known form of key inside other text."""
    plain = as_ascii(text)
    return may_hold_secret(plain) or _searches()[-1](plain)


# A search that looks back from each mark starts over, twenty times slower, if it comes to the mark
# before. This is put after each, and ends the look.
_STOP = "\0"
_LONG_TEXT, _SPARSE = 1500, 60  # characters; and characters for each mark


@functools.cache
def _searches() -> list[Search]:
    # A search can skip to each `":` only while a name cannot hold one.
    gap = r"(?:[0-9_.+/ \[\]-]|%5[BDbd]){0,3}"
    names = f"{_CERTAIN}|{_MAYBE}|{_CERTAIN_WORDS}|{_MAYBE_WORDS}|t?otp code".replace(" ", gap)
    name = rf"(?i:{names})(?:{gap}(?i:{_SUFFIXES}))*(?:[0-9_\]?* -]|%5[Dd])*"
    end = r"""(?:[\\"'<>]|%22|%5[Cc]|%3[Dd]|\s{0,4}[:=]|\s+[A-Za-z:]+=)"""
    value = r"""["=>\n](?:sk-|eyJ|(?i:bearer|basic)[ +])|%22(?:sk-|eyJ)"""
    card = r'(?i:card)\\*":\s?\{'  # whose `number` is a secret
    code = r"""[Cc]ode(?:\\*["']\s?:\s?\\*["']|=|%3[Dd])[^\s"'&]{8}"""
    form = r"%3[Aa]%2[Ff]%2[Ff][^\s&]*%40"  # a URL's password in a form
    patterns = (
        f"{name}{end}|{value}|{card}|{code}|{form}",
        rf'(?:{name}|(?i:val|values?|card)|"query|"[Cc]ode)\\*":',
        r'"(?:sk-|eyJ|[Bb]earer |[Bb]asic | :)|\\u0022|\[(?:\s|\\n)*\[(?:\s|\\n)*\\*"',
        rf"(?:{name}|[?&#;]code|u0026code)=",
        r'//[^\s/"]+@|/\\/[^\s/"]+@',
        rf"{name}(?:\s+[A-Za-z]*)?\x01",
        r"%(?:22|3[ADad]|5[B-Db-d])",
        r"sk-|eyJ|(?i:bearer|basic)[ +]",
        card,
        code,
        _KEY_HINTS,
    )
    return [ascii_search(each.replace(r"\s", "[[:space:]]")) for each in patterns]
