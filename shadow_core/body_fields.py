"""Visits the fields of a body, whatever its format, and writes it again only if one changed."""

import html
import json
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote_plus, unquote_plus

from shadow_core.markup import with_elements, with_parts
from shadow_core.record import Json
from shadow_core.secret_names import Secrecy, is_pair, names_of, parameter_names, secrecy

_HOLDS_CREDENTIALS = re.compile(r"(?i)credential|cookie")
_DESCRIBES = re.compile(
    r"(?i)(?:name|user|email|domain|path|type|id|provider|host|ur[il]|region|scopes?|status)$"
)
_FORM = re.compile(r"[\w.%\[\]+-]{1,100}=[^\r\n]*\s*")
_STRICT_FORM = re.compile(r"(?:[\w.%\[\]+-]{1,100}=[^\s&]*+&)++[\w.%\[\]+-]{1,100}=[^\s&]*+")
_FORM_FIELD = re.compile(r"(?<![^&])([^&=]*+)=([^&]*)")
_MULTIPART = re.compile(r"(?i)\s*--[^\r\n]{1,80}\r?\ncontent-")
_IN_SCHEMA = frozenset(["type", "$ref", "anyOf", "oneOf", "allOf"])
_CARD_DIGITS = re.compile(r"(?:\d[ -]?){13,19}")
_GRAPHQL_ARGUMENT = re.compile(r'\b(\w{1,64})(\s{0,4}:\s{0,4}")((?:[^"\\\n]|\\.){1,4096})(?=")')


class Field(NamedTuple):
    """What is known of a value from where it stands."""

    name: str = ""
    secrecy: Secrecy = Secrecy.NONE
    is_streamed: bool = False

    def inner(self, names: list[str]) -> "Field":
        """In an object called `credentials`, any value may be one."""
        name = max(names, key=secrecy)
        own = secrecy(name)
        holds = self.secrecy and (
            self.secrecy is Secrecy.CERTAIN or _HOLDS_CREDENTIALS.search(self.name)
        )
        if holds and not own and not _DESCRIBES.search(name):
            own = Secrecy.MAYBE
        return Field(name, own, self.is_streamed)


Visit = Callable[[Field, str | int], str | int]
_TOP = Field()


def in_body(body: bytes, content_type: str, visit: Visit) -> bytes:
    """JSON, JSON Lines, events, a form, multipart or XML. Other text is one nameless field.

    The text itself tells its format, since clients leave the content type out or get it wrong.
    """
    text = body.decode(errors="surrogateescape")
    start = text.lstrip("\ufeff \t\r\n")[:1]

    def named(names: list[str], value: str) -> str:
        return str(in_json(value, visit, _TOP.inner(names)))

    def escaped(names: list[str], value: str) -> str:
        swapped = named(names, plain := html.unescape(value))
        return value if swapped == plain else html.escape(swapped)

    if "multipart/" in content_type or _MULTIPART.match(text):
        new = with_parts(text, named)
    elif start == "<":
        new = with_elements(text, escaped)
    elif _FORM.fullmatch(text) or ("urlencoded" in content_type and start not in ("{", "[")):
        new = _in_form(text, visit)  # curl calls JSON that too
    elif (whole := _in_json_text(text, visit, _TOP)) is not None:
        new = whole
    else:
        new = "\n".join(_in_line(line, visit) for line in text.split("\n"))
    return body if new == text else new.encode(errors="surrogateescape")


def _in_form(text: str, visit: Visit) -> str:
    def plain(part: str) -> str:
        return unquote_plus(part, errors="surrogateescape")

    bare = text.rstrip("\r\n")
    fields = {plain(name): plain(value) for name, value in _FORM_FIELD.findall(bare)}

    def field(found: re.Match[str]) -> str:
        names, value = parameter_names(fields, plain(found[1])), plain(found[2])
        if (new := str(in_json(value, visit, _TOP.inner(names)))) == value:
            return found[0]
        return f"{found[1]}={new if ' ' in found[2] else quote_plus(new, errors='surrogateescape')}"

    return _FORM_FIELD.sub(field, bare) + text[len(bare) :]


def _in_line(line: str, visit: Visit) -> str:
    prefix, streamed = "data:" * line.startswith("data:"), Field(is_streamed=True)
    return prefix + str(in_json(line.removeprefix(prefix), visit, streamed))


def in_json(value: Json, visit: Visit, field: Field = _TOP) -> Json:
    """A copy, with each text and whole number visited, also in JSON or a form in a text."""
    if isinstance(value, dict):
        # In a tool's schema, `password` describes a parameter.
        return {
            key: item
            if field.name == "properties" and isinstance(item, dict) and _IN_SCHEMA & item.keys()
            else in_json(item, visit, field.inner(_names_in(field, value, key)))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            [in_json(item[0], visit, field), in_json(item[1], visit, field.inner(item[:1]))]
            if is_pair(item) and secrecy(item[0])
            else in_json(item, visit, field)
            for item in value
        ]
    if isinstance(value, str):
        inner = None if field.secrecy is Secrecy.CERTAIN else _in_json_text(value, visit, field)
        if inner is None and field.name == "query":
            value = _in_graphql(value, visit)
        if inner is None and not field.secrecy and _STRICT_FORM.fullmatch(value):
            value = _in_form(value, visit)
        return visit(field, value) if inner is None else inner
    return visit(field, value) if type(value) is int else value


def _names_in(outer: Field, fields: dict[str, Json], key: str) -> list[str]:
    """A payment card's `number` is a secret, and that of a card on a dashboard is not."""
    is_of_card = key in ("number", "Number") and outer.name.lower().endswith("card")
    if is_of_card and _CARD_DIGITS.fullmatch(str(fields[key])):
        return ["card_number"]
    return names_of(fields, key)


def _in_graphql(query: str, visit: Visit) -> str:
    """Visits the secrets that are written into the query, as in `login(password: "...")`."""

    def argument(found: re.Match[str]) -> str:
        name, between, text = found.groups()
        return f"{name}{between}{visit(_TOP.inner([name]), text) if secrecy(name) else text}"

    return _GRAPHQL_ARGUMENT.sub(argument, query)


def _in_json_text(text: str, visit: Visit, field: Field) -> str | None:
    """None unless the text is a JSON object or list."""
    bare = text.strip("\ufeff \t\r\n")
    if not bare.startswith(("{", "[")):
        return None
    try:
        parsed = json.loads(bare, strict=False)
    except ValueError:
        return None
    if (visited := in_json(parsed, visit, field)) == parsed:
        return text
    # Spelt as it was, since a replay may put this text before a model.
    separators = (", ", ": ") if '": ' in bare else (",", ":")
    written = json.dumps(visited, ensure_ascii=bare.isascii(), separators=separators)
    return text.replace(bare, written, 1)
