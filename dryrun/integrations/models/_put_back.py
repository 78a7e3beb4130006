"""The cases in which a shadow process sends another model request than the agent made."""

import json
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from dryrun.integrations.models._thinking import EarlierThinking
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from dryrun.safety._hosted_tools import allowed_hosted_tools
from shadow_core.put_back import put_back
from shadow_core.wire import ModelCall, model_call, without_storing


class Rewritten(NamedTuple):
    url: str
    body: bytes

    def headers(self, given: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in given.items() if name.lower() != "content-length"}
        return kept | {"content-length": str(len(self.body))}


def rewritten(url: str, headers: Mapping[str, str], body: Callable[[], bytes]) -> Rewritten | None:
    """For `shadowlane explain`, a replay may ask for changes in its requests to be undone."""
    recorder = current() if process.shadow else None
    if not (asked := recorder and recorder.envelope and recorder.envelope.put_back):
        return None
    if _is_signed(headers):  # `explain` sees from the run that nothing was undone
        return None
    parts = urlsplit(url)
    call = model_call("POST", parts.path, body())
    if not (call and call.is_turn and (changed := put_back(call, parts.path, asked))):
        return None
    return Rewritten(parts._replace(path=changed[0]).geturl(), json.dumps(changed[1]).encode())


def as_sent(call: ModelCall, url: str, headers: Mapping[str, str]) -> Rewritten | None:
    """The request is recorded as the agent made it, so that it still equals the primary's."""
    if not process.shadow:
        return None
    body = call.body if "store" in allowed_hosted_tools else without_storing(call)
    if body is call.body and (recorder := current()) and not _is_signed(headers):
        body = recorder.part(EarlierThinking).to_send(call)
    return None if body is call.body else Rewritten(url, json.dumps(body).encode())


def _is_signed(headers: Mapping[str, str]) -> bool:
    """Amazon's signature covers the body, which therefore cannot be changed."""
    return any("AWS4-" in str(value) for value in headers.values())
