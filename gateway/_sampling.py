"""Which requests the gateway refuses, and which it must read before it can sample them."""

import re
from urllib.parse import unquote_to_bytes

from gateway._http import CHUNKED, RequestHead
from shadow_core.config.mirror import MirrorConfig
from shadow_core.replay import PATH_PREFIX

_OWN_SEGMENT = re.compile(
    rb"[/\\]%b(?![\w-])" % re.escape(PATH_PREFIX.lstrip("/").encode()), re.IGNORECASE
)
_MAX_DECODINGS = 8
_SMALL = 2**16  # bytes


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


def can_hold_body(request: RequestHead, config: MirrorConfig) -> bool:
    if not request.length:
        return False
    media_type = (request.get(b"content-type") or b"").partition(b";")[0].strip().lower()
    if media_type.endswith((b"/json", b"+json")):
        return True
    # Any other upload of unknown length may be one half of a two-way stream. A large one is a
    # file, which waits only if the config says that the key is in the body.
    return request.length != CHUNKED and (bool(config.conversation) or request.length <= _SMALL)
