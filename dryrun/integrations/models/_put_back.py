"""The two cases in which a shadow process sends another model request than the agent made."""

import json
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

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
    # Amazon's signature covers the body. `explain` sees from the run that nothing was undone.
    if any("AWS4-" in str(value) for value in headers.values()):
        return None
    parts = urlsplit(url)
    call = model_call("POST", parts.path, body())
    if not (call and call.is_turn and (changed := put_back(call, parts.path, asked))):
        return None
    return Rewritten(parts._replace(path=changed[0]).geturl(), json.dumps(changed[1]).encode())


def unstored(call: ModelCall, url: str) -> Rewritten | None:
    """The request is recorded as the agent made it, so that it still equals the primary's."""
    if not process.shadow or "store" in allowed_hosted_tools:
        return None
    body = without_storing(call)
    return None if body is call.body else Rewritten(url, json.dumps(body).encode())
