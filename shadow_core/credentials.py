"""Takes credentials out of headers and query strings before they are mirrored."""

import functools
import re
from typing import TYPE_CHECKING
from urllib.parse import unquote_plus

from shadow_core.traffic import Headers

if TYPE_CHECKING:  # they load pydantic, which an agent that only judges names does not need
    from shadow_core.config.mirror import MirrorConfig
    from shadow_core.sampling import Fields

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"\b(?:auth|oauth|bearer|jwt|key|otp|oidc|pass|pwd|sig|hmac|sid|cert|assertion)\b|authoriz"
    r"|authentic|cookie|credential|passw|passphrase|secret|signature|token\b|[cx]srf"
    r"|(?:api|access|app|auth|private|subscription)key"
)
_SESSION_NAME = re.compile(r"session|sessid")
_HARMLESS_NAME = re.compile(
    r"(?:x )?(?:idempotency|sort|partition|cache) key|(?:next )?(?:page|next|continuation) token"
)
_SECRET_VALUE = re.compile(r"(?i:bearer|basic)[ +]\S{8}|sk-[\w-]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.")
_USERINFO = re.compile(r"(?<=://)[^/?#@]*@")
_IN_PATH = re.compile(r"([&;#])([^&;#/=]*)=([^&;#/]*)")
_IN_QUERY = re.compile(r"([?&;#])([^?&;#=]*)=([^&;#]*)")
_URL_HEADERS = frozenset(
    [
        "referer",
        "location",
        "content-location",
        "x-original-uri",
        "x-original-url",
        "x-forwarded-uri",
        "x-envoy-original-path",
    ]
)


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


@functools.lru_cache(maxsize=256)
def names_a_secret(name: str) -> bool:
    words = _words(name)
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.fullmatch(words)


def looks_secret(value: str) -> bool:
    return _SECRET_VALUE.match(value) is not None


def names_a_session(name: str) -> bool:
    return _SESSION_NAME.search(_words(name)) is not None


class Credentials:
    def __init__(self, config: "MirrorConfig") -> None:
        self._conversation = {key.lower().removeprefix("response:") for key in config.conversation}
        self._chosen = {
            f"{place}:{name.lower()}": keep
            for place, names, keep in (
                ("header", config.keep_headers, True),
                ("query", config.keep_query, True),
                ("header", config.drop_headers, False),
                ("query", config.drop_query, False),
                ("header", ["set-cookie", "set-cookie2"], False),
            )
            for name in names
        }
        self._header = functools.lru_cache(maxsize=256)(self._judge_header)
        self._query = functools.lru_cache(maxsize=256)(functools.partial(self._judge, "query"))

    def headers(self, fields: "Fields") -> Headers:
        kept = []
        for field in fields:
            name, keeps = self._header(field[-2])
            value = field[-1].strip().decode("latin-1")
            if keeps or (keeps is None and not _SECRET_VALUE.match(value)):
                if name in _URL_HEADERS:
                    value = self.target(_USERINFO.sub("", value))
                kept.append((name, value))
        return kept

    def target(self, target: str) -> str:
        """Without its secret parameters, and otherwise exactly as it was."""
        if "=" not in target:
            return target
        path, mark, query = target.partition("?")
        cleaned = _IN_PATH.sub(self._parameter, path) + _IN_QUERY.sub(self._parameter, mark + query)
        if "\0" not in cleaned:
            return cleaned
        cleaned = re.sub(r"[&;#]\0", "", cleaned)
        return re.sub(r"\?\0[&;]", "?", cleaned).replace("?\0", "")

    def _parameter(self, found: re.Match[str]) -> str:
        keeps = self._query(unquote_plus(found[2]))
        if keeps or (keeps is None and not _SECRET_VALUE.match(unquote_plus(found[3]))):
            return found[0]
        return found[1] + "\0"  # marks the gap: no target or header can hold a NUL

    def _judge_header(self, sent: bytes) -> tuple[str, bool | None]:
        name = sent.decode("latin-1")
        return name.lower(), self._judge("header", name)

    def _judge(self, place: str, name: str) -> bool | None:
        """None where the name says nothing, and the value decides."""
        key = f"{place}:{name.lower()}"
        if key in self._chosen:
            return self._chosen[key]
        if names_a_secret(name):
            return False
        # A session id may log a user in, but where it names the conversation a replay needs it.
        return False if names_a_session(name) and key not in self._conversation else None
