"""Which requests the gateway refuses, and which it must read before it can sample them."""

import re
from urllib.parse import unquote_to_bytes

from gateway._http import CHUNKED, RequestHead
from shadow_core.replay import PATH_PREFIX

_OWN_SEGMENT = re.compile(
    rb"[/\\]%b(?![\w-])" % re.escape(PATH_PREFIX.lstrip("/").encode()), re.IGNORECASE
)
_MAX_DECODINGS = 8


def is_own_path(path: bytes) -> bool:
    """Whether any server behind the gateway could read this path as the replay route.

    Any segment counts, so doubled slashes, dot segments and mount points need no resolving.
    """
    for _ in range(_MAX_DECODINGS):
        if _OWN_SEGMENT.search(path):
            return True
        if b"%" not in path or (decoded := unquote_to_bytes(path)) == path:
            return False
        path = decoded
    return True


def can_hold_body(request: RequestHead) -> bool:
    if not request.length:
        return False
    # Any other upload of unknown length may be one half of a two-way stream.
    media_type = (request.get(b"content-type") or b"").partition(b";")[0].strip().lower()
    return request.length != CHUNKED or media_type.endswith((b"/json", b"+json"))
