"""Who sent a request: their address, and their credentials, which must stay off the tape."""

import dataclasses
import re
from types import MemberDescriptorType
from typing import Any
from urllib.parse import parse_qsl, unquote

from dryrun.codec._models import extra_of, with_fields
from dryrun.codec._objects import Instance
from dryrun.codec._passive import attributes_of, entries_of, is_model
from dryrun.runtime._recorder import Recorder
from shadow_core.secret_names import (
    PLACEHOLDER as PLACEHOLDER,
    is_secret_field,
    names_a_secret,
    names_a_session,
)

_SHORTEST_SECRET = 8  # a shorter value turns up in other text by chance


def credentials_of(recorder: Recorder) -> list[tuple[str, str, str]]:
    """The request's credentials: where each is, its name and its value."""
    if recorder.credentials is not None:
        return recorder.credentials
    request = recorder.request
    if "headers" in request:
        headers = [(k.decode("latin-1"), v.decode("latin-1")) for k, v in request["headers"]]
        query = request.get("query_string", b"").decode("latin-1")
    else:
        named = ((key, value) for key, value in request.items() if key.startswith("HTTP_"))
        headers = [(key[5:].lower().replace("_", "-"), value) for key, value in named]
        query = request.get("QUERY_STRING", "")
    found = [("query", name, value) for name, value in parse_qsl(query)]
    for name, value in headers:
        if name == "cookie":
            pairs = (cookie.strip().partition("=") for cookie in value.split(";"))
            found += [("cookie", key, text.strip('"')) for key, _, text in pairs]
        else:
            found.append(("header", name, value.strip()))
    recorder.credentials = [
        (place, name, value)
        for place, name, value in found
        if names_a_secret(name) or (place == "cookie" and names_a_session(name))
    ]
    return recorder.credentials


def note_placeholders(recorder: Recorder) -> None:
    """Let a replay pass the checks that a credential is there at all."""
    caller = recorder.run.caller
    if caller is None or recorder.envelope or recorder.closed:
        return
    caller.placeholders = []
    for place, name, value in credentials_of(recorder):
        scheme = re.match(r"[A-Za-z]{1,12} ", value) if name.endswith("authorization") else None
        caller.placeholders.append((place, name, (scheme[0] if scheme else "") + PLACEHOLDER))


def secrets_of(recorder: Recorder) -> list[str]:
    values = {value.rpartition(" ")[2] for _, _, value in credentials_of(recorder)}
    values |= set(map(unquote, values))
    return sorted((each for each in values if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)


def without_secrets(value: Any, secrets: list[str], *, by_name: bool = True) -> Any:
    """A copy of a flattened value, with a placeholder for these texts and for secret fields."""

    def clean(value: Any) -> Any:
        cls: Any = type(value)  # `isinstance` would load a lazy object
        if issubclass(cls, str):
            for secret in secrets:
                value = value.replace(secret, PLACEHOLDER) if secret in value else value
            return value
        if cls is Instance:
            return Instance(value.cls, clean(value.attributes))
        if (entries := entries_of(value)) is not None:
            return {clean(key): field(key, item) for key, item in entries.items()}
        if cls in (list, tuple, set, frozenset):
            return cls(map(clean, value))
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return value._make(map(field, value._fields, value))
        if is_model(cls):
            return with_fields(value, clean(attributes_of(value)), clean(extra_of(value)))
        if dataclasses.is_dataclass(cls):
            copy = object.__new__(type(value))
            stored = clean(attributes_of(value))
            if hasattr(copy, "__dict__"):
                vars(copy).update(stored)  # past an ORM's descriptors, which would note a change
            for name in stored:
                if type(getattr(cls, name, None)) is MemberDescriptorType:
                    object.__setattr__(copy, name, stored[name])
            return copy
        return value

    def field(name: Any, item: Any) -> Any:
        if by_name and issubclass(type(item), str | bytes) and item and is_secret_field(name):
            return PLACEHOLDER if isinstance(item, str) else PLACEHOLDER.encode()
        return clean(item)

    return clean(value)
