"""For `shadowlane explain`: a replay may ask for changes in its model requests to be undone."""

import json
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from dryrun.integrations.models._exchange import settings
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from shadow_core.put_back import put_back
from shadow_core.wire import model_call


class Rewritten(NamedTuple):
    url: str
    body: bytes

    def headers(self, given: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in given.items() if name.lower() != "content-length"}
        return kept | {"content-length": str(len(self.body))}


def rewritten(url: str, headers: Mapping[str, str], body: Callable[[], bytes]) -> Rewritten | None:
    recorder = current() if process.shadow else None
    if not (asked := recorder and recorder.envelope and recorder.envelope.put_back):
        return None
    # Amazon's signature covers the body. `explain` sees from the run that nothing was undone.
    if any("AWS4-" in str(value) for value in headers.values()) or not settings.is_endpoint(url):
        return None
    parts = urlsplit(url)
    call = model_call("POST", parts.path, body())
    if not (call and call.is_turn and (changed := put_back(call, parts.path, asked))):
        return None
    return Rewritten(parts._replace(path=changed[0]).geturl(), json.dumps(changed[1]).encode())
