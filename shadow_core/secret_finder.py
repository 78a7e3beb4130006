"""Decides which values of a body or a run are secrets."""

import re
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import unquote

from shadow_core.body_fields import Field, in_json
from shadow_core.run import Call, Run
from shadow_core.secret_names import (
    PLACEHOLDER,
    Secrecy,
    is_harmless,
    is_secret_field,
    looks_secret,
    names_a_session,
    output_may_hold_secret,
    plain_name,
)
from shadow_core.secret_shapes import (
    SHORTEST_ANYWHERE,
)
from shadow_core.text_secrets import Found, in_output, in_urls

_SHORTEST = 3
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) (?=\S+$)")
PLAIN_WORD = re.compile(r"\W?[A-Z]?[a-z]{0,15}\W?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:T\d\d:|$)")
# A result with no name but its tool's, as of `get_access_token`. `reset_password` returns prose.
_TOKEN = r"(?=[^\s\"]*\d)[\w.~+/=|:-]{16,}"
_BARE_TOKEN, _BARE_TOKEN_IN_RUN = re.compile(_TOKEN), re.compile(f'"result":"{_TOKEN}"'.encode())


class SecretFinder:
    """`keep` holds the `plain_name` of each field that a replay needs as it is."""

    def __init__(self, keep: Collection[str]) -> None:
        self._keep = {*keep, "oauthcode"} if "code" in keep else keep

    def in_run(self, run: Run) -> list[Found]:
        asked = (Call(each.tool, each.arguments) for turn in run.turns for each in turn.asked)
        return self._in_calls([*run.calls, *asked])

    def _in_calls(self, calls: Iterable[Call]) -> list[Found]:
        found: list[Found] = []

        def note(field: Field, value: str | int) -> str | int:
            found.extend(self.in_value(field, value, is_output=True))
            return value

        for call in calls:
            raised = call.raised and [call.raised.message, call.raised.details]
            in_json([call.arguments, call.result, raised], note)
            is_token = isinstance(call.result, str) and _BARE_TOKEN.fullmatch(call.result)
            if is_token and is_secret_field(call.tool):
                note(Field(call.tool, Secrecy.MAYBE), call.result)
        return found

    def in_value(self, field: Field, value: str | int, is_output: bool = False) -> list[Found]:
        if secret := self.whole_secret(field, value):
            return [Found(field.name, secret)]
        if not isinstance(value, str) or len(value) < SHORTEST_ANYWHERE:
            return []
        found = [*in_urls(value), *(in_output(value) if is_output else ())]
        if found and (plain_name(field.name) in self._keep or is_harmless(field.name)):
            return []
        return [
            e for e in found if e.secret != PLACEHOLDER and plain_name(e.name) not in self._keep
        ]

    def whole_secret(self, field: Field, value: str | int) -> str | None:
        text = str(value)
        secret = text[scheme.end() :] if (scheme := _SCHEME.match(text)) else text
        if field.secrecy is Secrecy.CERTAIN:
            is_folder = field.name == "pwd" and text.startswith(("/", "~/"))
            is_secret = len(secret.strip()) >= _SHORTEST and not is_folder
        elif field.secrecy is Secrecy.MAYBE and not field.is_streamed:
            is_secret = may_be_credential(secret)
        else:
            is_secret = (
                looks_secret(text) and may_be_credential(secret) and not is_harmless(field.name)
            )
        is_kept = secret == PLACEHOLDER or plain_name(field.name) in self._keep
        return secret if is_secret and not is_kept else None


def run_may_hold_secret(run: bytes) -> bool:
    """A fast search of a run's JSON. The model's requests repeat the calls, and are passed over."""
    calls = run[: end if (end := run.find(b',"requests":{"setups":')) > 0 else None]
    return output_may_hold_secret(calls) or _BARE_TOKEN_IN_RUN.search(calls) is not None


def credentials_in(header_name: str, value: str) -> Iterator[str]:
    """Narrower than what the copy drops, since `X-Auth-User` may decide what the agent does."""
    if header_name.lower() == "cookie":
        cookies = (each.strip().partition("=") for each in value.split(";"))
        values = [
            text.strip('"')
            for name, _, text in cookies
            if is_secret_field(name) or names_a_session(name) or looks_secret(text)
        ]
    elif is_secret_field(header_name) or (looks_secret(value) and not is_harmless(header_name)):
        values = [value.strip().rpartition(" ")[2]]
    else:
        return
    yield from filter(may_be_credential, dict.fromkeys([*values, *map(unquote, values)]))


def may_be_credential(text: str) -> bool:
    return (
        len(text) >= SHORTEST_ANYWHERE
        and not PLAIN_WORD.fullmatch(text)
        and not _DATE.match(text)
        and (" " not in text or "=" in text)  # as in a list of cookies
        and any(map(str.isalnum, text))
    )
