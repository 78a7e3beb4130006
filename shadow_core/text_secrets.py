"""Finds the secrets that stand inside a longer text."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from shadow_core.redact import find_secrets
from shadow_core.secret_names import Secrecy, parameter_names, secrecy

_USERINFO = re.compile(r"""://([^\s/:@"'?#]{0,200})(?::([^\s/"]{1,200}))?@(?=[\w\[/])""")
_TEMPLATE = re.compile(r"\$\w+|\$?\{.*\}|<.*>|\[.*\]|%\(?\w*\)?s|\W+")
_SHORTEST_TOKEN = 20  # that stands where a URL's user would
_QUERY = re.compile(r"""[?#]([\w.%\[\]-]{1,64}=[^\s"'<>\\)]*)""")
_SIGNED_URL = re.compile(r"""(?i)://[^\s"'<>]{1,2000}?[?&;][\w-]{0,16}sig(?:nature)?=[^\s"'<>]*""")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]{1,64})\\?["']?\s{0,4}[:=]\s{0,4}\\?["']?(?:(?i:bearer|basic) )?"""
    r"""(?=([^\s"'&,;<>(){}\[\]\\]{8,4096}+)(?![(\[]))"""
)


class Found(NamedTuple):
    name: str
    secret: str
    # What to replace, where the secret may be a word that the text also uses: `:postgres@`.
    in_place: str | None = None


def in_urls(text: str) -> Iterator[Found]:
    """Passwords, and parameters that are surely secret. A signed URL stays, to be fetched."""
    for user, password in _USERINFO.findall(text) if "@" in text else ():
        if len(user) >= _SHORTEST_TOKEN and any(map(str.isdigit, user)) and not password:
            yield Found("password", user)
        elif password and not _TEMPLATE.fullmatch(password):
            yield Found("password", unquote(password), f":{password}@")
    for query in _QUERY.findall(_SIGNED_URL.sub("", text)) if "=" in text else ():
        fields = dict(each.partition("=")[::2] for each in re.split("&amp;|[&#]", query))
        for name, value in fields.items():
            name = parameter_names(fields, name)[-1]
            is_secret = secrecy(name) is Secrecy.CERTAIN or name == "oauth_code"
            if is_secret and _is_filled_in(value) and not _TEMPLATE.fullmatch(value):
                yield Found(name, unquote_plus(value))
                yield Found(name, value)


def in_output(text: str) -> Iterator[Found]:
    """What a tool was given or printed also holds known forms of key, and `name=value`."""
    text = _SIGNED_URL.sub("", text) if "://" in text else text
    # One with a colon is a URL's login, of which `in_urls` takes the password.
    yield from (Found("", key) for key in find_secrets(text) if ":" not in key)
    for name, value in _ASSIGNMENT.findall(text):
        # Without a digit it is as likely to be source code: `token = response.token`.
        if secrecy(name) and any(map(str.isdigit, value)) and not value.startswith(("/", "$")):
            yield Found(name, value.rstrip("."))


def _is_filled_in(value: str) -> bool:
    """Unlike `YOUR_API_KEY` in a prompt's example."""
    return len(value) > 3 and (any(map(str.isdigit, value)) or value.upper() != value)
