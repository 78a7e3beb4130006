"""Takes credentials out of headers and query strings before they are mirrored."""

import functools
import re
from typing import TYPE_CHECKING
from urllib.parse import unquote_plus

from shadow_core.secret_names import (
    PLACEHOLDER,
    looks_secret,
    names_a_secret,
    names_a_session,
    parameter_names,
)
from shadow_core.traffic import Headers

if TYPE_CHECKING:  # they load pydantic, which an agent that only judges names does not need
    from shadow_core.config.mirror import MirrorConfig
    from shadow_core.sampling import Fields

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
            if keeps or (keeps is None and not looks_secret(value)):
                if name in _URL_HEADERS:
                    value = self.target(_USERINFO.sub("", value))
                kept.append((name, value))
        return kept

    def target(self, target: str) -> str:
        """Without its secret parameters, and otherwise exactly as it was."""
        if "=" not in target:
            return target
        if "code=" in target and self._query("code") is None:
            target = _without_oauth_code(target)
        path, mark, query = target.partition("?")
        cleaned = _IN_PATH.sub(self._parameter, path) + _IN_QUERY.sub(self._parameter, mark + query)
        if "\0" not in cleaned:
            return cleaned
        cleaned = re.sub(r"[&;#]\0", "", cleaned)
        return re.sub(r"\?\0[&;]", "?", cleaned).replace("?\0", "")

    def _parameter(self, found: re.Match[str]) -> str:
        keeps = self._query(unquote_plus(found[2]))
        if keeps or (keeps is None and not looks_secret(unquote_plus(found[3]))):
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


def _without_oauth_code(target: str) -> str:
    """A placeholder takes its place, since the route requires one."""
    fields = {name: unquote_plus(value) for _, name, value in _IN_QUERY.findall(target)}
    if "code" not in fields or not parameter_names(fields, "code", target.partition("?")[0])[1:]:
        return target
    return re.sub(r"(?<=[?&;#])code=[^&;#]*", f"code={PLACEHOLDER}", target)
