"""Takes secrets, emails and card numbers out of what is stored or sent on."""

import copy
import hashlib
import json
import re
import sys
from collections.abc import Iterable

from shadow_core.markup import with_elements, with_parts
from shadow_core.record import Json
from shadow_core.searching import as_ascii, ascii_search
from shadow_core.secret_names import (
    is_pair,
    is_secret_field,
    may_hold_secret,
    names_a_secret,
    names_of,
)

REDACTED = "[redacted]"
CUT = "… [cut]"
# How far past the cut a long text is still searched, so that the cut never leaves half a secret.
_LOOK_AHEAD = 32_000
_LARGE = 2**18  # past this, searching all of the text costs more than it saves
_FEW_ITEMS = 8

# Chinese puts no space before a key, and JSON inside text may have an escape there.
_AFTER_ESCAPE = r"(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4})"
_START = rf"(?:\b|{_AFTER_ESCAPE})"
# Each pattern comes with text that it cannot match without, since `in` is far faster than `re`.
_SECRETS = [
    (hints, re.compile(pattern, re.ASCII))
    for hints, pattern in [
        (("sk-",), _START + r"sk-[A-Za-z0-9_-]{20,}"),
        (("k_live_", "k_test_"), _START + r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}"),
        (("AKIA", "ASIA"), _START + r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
        (("AIza",), _START + r"AIza[A-Za-z0-9_-]{35}"),
        (("ghp_", "gho_", "ghs_", "github_pat_"), _START + r"(?:gh[pos]_|github_pat_)\w{30,}"),
        (("xox",), _START + r"xox[abeprs]-[A-Za-z0-9-]{10,}"),
        (("whsec_",), _START + r"whsec_[A-Za-z0-9+/=]{20,}"),
        (("eyJ",), rf"(?:(?<![\w-])|{_AFTER_ESCAPE})" + r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
        (("earer ",), r"(?<=[Bb]earer )(?=[\w.~+/-]{0,200}\d)[\w.~+/-]{16,}=*"),
        (("Stand",), r"Stand-?in1\d{7}x*"),  # of a secret on the tape, which a shadow may give out
        (("://",), r"(?<=://)[^\s/:@\"]{0,200}:[^\s/@\"]{1,200}(?=@)"),
        (("PRIVATE KEY",), r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*-----)?"),
    ]
]
_ANY_HINT = "|".join(hint for hints, _ in _SECRETS for hint in hints)
_AT_SIGN = re.compile("@|%40")
_LONGEST_MAILBOX, _LONGEST_DOMAIN = 64, 255
_EMAIL = re.compile(r"[\w.+-]{1,64}(?:@|%40)[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")
_GAP = "[ \u00a0\u2009\u202f\u3000\u2010-\u2013-]"  # as typeset text has them, too
_DIGIT = "[0-9\uff10-\uff19]"  # a keyboard for Chinese or Japanese types the wide ones
_WIDE_DIGIT = re.compile(rb"\xef\xbc[\x90-\x99]")
_DIGIT_GROUPS = re.compile(
    rf"(?={_DIGIT})(?:(?<![\w.])|{_AFTER_ESCAPE}){_DIGIT}(?:{_GAP}?{_DIGIT}){{12,}}(?!\w)", re.ASCII
)
# `name: value` and `name=value` inside text, such as JSON that a tool returned as a string.
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]{1,64}(?:(?:\[|%5[Bb])[\w-]{0,64}(?:\]|%5[Dd])){0,4})(\\?["']?\s{0,4}[:=]\s{0,4})(?=("(?:[^"\\]|\\.)*"|'[^']*'|[^\s,&;}\]]+))"""
)
_URL_QUERY = re.compile(r"""(?<=://)([^\s"'<>?#]{1,2000})([?#][^\s"'<>\\]*)""")
_PARAMETER = re.compile(r"(?<=[?&;#])([\w.%-]{1,64})=([^&#)\]]{8,})")


def find_secrets(text: str) -> list[str]:
    return [
        secret
        for hints, pattern in _SECRETS
        if any(hint in text for hint in hints)
        for secret in pattern.findall(text)
    ]


class Redactor:
    """`patterns` and `fields` add to the built-in ones; longer strings are cut at `max_text`."""

    def __init__(
        self, patterns: Iterable[str] = (), fields: Iterable[str] = (), max_text: int = 32_000
    ) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._fields = {_plain(field) for field in fields}
        self._max_text = max_text
        self._field_hints = [*self._fields]
        self._looks_for_fields = True
        self._looks_for_keys = True
        self._looks_for_cards = True
        self._must_walk = bool(self._patterns) or not all(map(str.isascii, self._fields))
        self.cuts = 0

    def narrowed(self, values: list[Json]) -> "Redactor":
        """A faster redactor for `values` alone, without the rules that nothing in them meets."""
        text = _json(values)
        narrow = copy.copy(self)
        narrow.cuts = 0
        if len(text) > _LARGE:
            return narrow
        plain = _plain(text) if self._field_hints else ""
        narrow._field_hints = [h for h in self._field_hints if h in plain or not h.isascii()]
        narrow._looks_for_fields = may_hold_secret(text)
        narrow._looks_for_keys = _may_hold_key(text)
        narrow._looks_for_cards = _may_hold_card(text)
        return narrow

    def without_cut(self) -> "Redactor":
        whole = copy.copy(self)
        whole._max_text = sys.maxsize
        return whole

    def text(self, text: str) -> str:
        searched = self._max_text + 2 * _LOOK_AHEAD
        # JSON that a tool returned as a string may spell an address with escapes.
        if ("@" in text and "\\u" in text) or self._may_hold_field(text[:searched]):
            text, is_long = self._without_fields(text, searched)
        else:
            text, is_long = text[:searched], len(text) > searched
        for hints, pattern in _SECRETS if self._looks_for_keys and _may_hold_key(text) else ():
            if any(hint in text for hint in hints):
                text = pattern.sub("[secret]", text)
        if "://" in text and "=" in text:
            text = _URL_QUERY.sub(lambda url: url[1] + _PARAMETER.sub(_unsigned, url[2]), text)
        for pattern in self._patterns:
            text = pattern.sub(REDACTED, text)
        if "@" in text or "%40" in text:
            text = _without_emails(text)
        if self._looks_for_cards and _may_hold_card(text):
            text = _DIGIT_GROUPS.sub(_without_cards, text)
        # Redacting shortens a text, which brings the unsearched rest nearer.
        kept = max(0, min(self._max_text, len(text) - is_long * _LOOK_AHEAD))
        if is_long or len(text) > kept:
            self.cuts += 1
            text = text[:kept] + CUT
        return text

    def value(self, value: Json) -> Json:
        """A redacted copy of a JSON value, or the value itself if it has nothing to redact."""
        return self._value(value, in_large=False)

    def _value(self, value: Json, in_large: bool) -> Json:
        """`in_large` spares an image that is nested deep a pass over it at every level."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict | list):
            # A user's pattern may be anchored or span an escape, so JSON text cannot rule it out.
            text = (
                None if self._must_walk or (in_large and len(value) <= _FEW_ITEMS) else _json(value)
            )
            if text is not None and self._is_clean(text):
                return value
            return self._walk(value, in_large if text is None else len(text) > _LARGE)
        if isinstance(value, int) and _is_card(str(value)):
            return "[card]"
        return value

    def is_secret_field(self, name: str) -> bool:
        return is_secret_field(name) or _plain(name) in self._fields

    def _walk(self, value: Json, in_large: bool = False) -> Json:
        if isinstance(value, list):
            return [
                [self.text(item[0]), self._named(item[:1], item[1], in_large)]
                if is_pair(item)
                else self._value(item, in_large)
                for item in value
            ]
        return {
            self.text(str(key)): self._named(names_of(value, str(key)), item, in_large)
            for key, item in value.items()
        }

    def _named(self, names: list[str], value: Json, in_large: bool) -> Json:
        """`has_password: true` tells no secret."""
        if value is None or isinstance(value, bool) or not any(map(self.is_secret_field, names)):
            return self._value(value, in_large)
        return REDACTED

    def _marked(self, names: list[str], text: str) -> str:
        return REDACTED if text and any(map(self.is_secret_field, names)) else text

    def _is_clean(self, text: str) -> bool:
        """One pass over the JSON text clears most values without visiting their strings."""
        return not (
            len(text) > self._max_text
            or "@" in text
            or "%40" in text
            or (self._looks_for_cards and _may_hold_card(text))
            or self._may_hold_field(text)
            or (self._looks_for_keys and _may_hold_key(text))
        )

    def _may_hold_field(self, text: str) -> bool:
        if self._looks_for_fields and may_hold_secret(text):
            return True
        if not self._field_hints:
            return False
        plain = _plain(text)
        return any(hint in plain for hint in self._field_hints)

    def _without_fields(self, text: str, most: int) -> tuple[str, bool]:
        """The text, from no more than `most` characters of it, and whether any were left out."""
        if text.lstrip()[:1] in ("{", "["):
            try:
                parsed = json.loads(text)
                walked = self._walk(parsed)
                text = text if walked == parsed else json.dumps(walked, ensure_ascii=False)
                return text[:most], len(text) > most
            except (ValueError, RecursionError):
                pass
        if is_long := len(text) > most:
            text = text[:most] + " \"'"  # so that a quoted value which goes on still ends
        if "form-data" in text:
            text = with_parts(text, self._marked)
        if "</" in text or "/>" in text or "<input" in text:
            text = with_elements(text, self._marked)
        kept, position = [], 0
        for found in _ASSIGNMENT.finditer(text):
            is_new = found.start() >= position and not found[3].startswith(REDACTED[:-1])
            if is_new and self.is_secret_field(found[1]):
                quote = found[3][0] if found[3][0] in "\"'" else ""
                kept += [text[position : found.end()], quote, REDACTED, quote]
                position = found.end(3)
                if found[3].lower() in ("bearer", "basic"):  # the credential is the next word
                    position += len(re.split(r"(?<=\S)\s", text[position:], maxsplit=1)[0])
        return "".join(kept) + text[position:], is_long


def _unsigned(parameter: re.Match[str]) -> str:
    """A signed URL lets anyone who has it in."""
    is_secret = names_a_secret(parameter[1]) and not parameter[2].startswith("[")
    return f"{parameter[1]}={REDACTED}" if is_secret else parameter[0]


def _json(value: Json) -> str:
    """As ASCII, which is several times faster to search, and is all that a built-in hint holds."""
    import pydantic_core  # late, since the wall's launcher has only the standard library

    try:
        return _with_ascii_digits(pydantic_core.to_json(value))
    except ValueError:  # half a surrogate pair, or not JSON
        return json.dumps(value, default=str)


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _without_emails(text: str) -> str:
    """Only the text around an `@` goes to the pattern, which is slow on long text."""
    kept: list[str] = []
    position = 0
    for at in _AT_SIGN.finditer(text):
        if at.start() >= position:
            start = max(position, at.start() - _LONGEST_MAILBOX)
            found = _EMAIL.search(text, start, at.end() + _LONGEST_DOMAIN)
            if found and found.start() < at.start():
                kept += (text[position : found.start()], _email_label(found))
                position = found.end()
    return "".join(kept) + text[position:]


def _email_label(found: re.Match[str]) -> str:
    # Sixteen bits tell two addresses apart in a diff, and are too few to identify either.
    digest = hashlib.sha256(found[0].lower().encode(errors="replace")).hexdigest()
    return f"[email-{digest[:4]}]"


def _may_hold_key(text: str) -> bool:
    return ascii_search(_ANY_HINT)(as_ascii(text))


def _may_hold_card(text: str) -> bool:
    text = text if text.isascii() else _with_ascii_digits(text.encode(errors="replace"))
    return ascii_search("[0-9](?:[ ?-]{0,3}[0-9]){12}")(text)  # `?` may be a gap


def _with_ascii_digits(text: bytes) -> str:
    return as_ascii(_WIDE_DIGIT.sub(b"0", text) if b"\xef" in text else text)


def _without_cards(found: re.Match[str]) -> str:
    """A card number may have other numbers beside it, such as its expiry date."""
    parts = re.split(f"({_GAP})", found[0])  # groups of digits, at the even places
    kept, start = [], 0
    while start < len(parts):
        ends = range(min(start + 9, len(parts)), start, -2) if len(parts[start]) >= 4 else ()
        end = next((end for end in ends if _is_card("".join(parts[start:end]))), None)
        kept.append(parts[start] if end is None else "[card]")
        start = start + 1 if end is None else end
    return "".join(kept)


def _is_card(text: str) -> bool:
    digits = [int(character) for character in reversed(text) if character.isdigit()]
    if not 13 <= len(digits) <= 19 or not text[0].isdigit() or not 2 <= digits[-1] <= 6:
        return False
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0
