"""gRPC clients, sync and asyncio. A method that is not known to be a read is stopped."""

import re
from typing import Any

from dryrun.safety.guards._operations import is_grpc_read
from dryrun.safety.guards._rules import check_first, patcher, stop
from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire._rules import is_armed
from dryrun.safety.wall import admit

_KINDS = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")


def _address(target: Any) -> str:
    text = target.decode() if isinstance(target, bytes) else str(target)
    return re.sub(r"\A(dns|ipv4|ipv6):(//[^/]*/)?", "", text)


def _check(call: Any, *_: Any, **__: Any) -> None:
    method = call._method.decode()
    channel = next(iter(getattr(call, "_references", ())), None)  # of an asyncio call
    address = _address(
        getattr(call, "_target", None) or getattr(channel, "_dryrun_target", "unknown")
    )
    url = f"grpc://{'localhost' if address.startswith('unix') else address}{method}"
    if is_armed() and not is_grpc_read(method) and not allowlist.has_url(url):
        stop("grpc", url, "a call", may_be_a_read=True)


def _construct(original: Any, channel: Any, target: str, *args: Any, **kwargs: Any) -> None:
    channel._dryrun_target = address = _address(target)
    if address.startswith("unix:"):
        admit(re.sub(r"\Aunix:(//)?", "", address))
    else:
        for each in address.split(","):
            found = re.fullmatch(r"\[?(.*?)\]?(?::(\d+))?", each)
            if found:
                admit(found[1], int(found[2] or 443))
    original(channel, target, *args, **kwargs)


def install(module: Any) -> None:
    """`module` is the sync or the asyncio `_channel` module."""
    patcher.patch(module.Channel, "__init__", _construct)
    for kind in _KINDS:
        owner = getattr(module, f"_{kind}MultiCallable", None) or getattr(
            module, f"{kind}MultiCallable"
        )
        for name in {"__call__", "with_call", "future"} & vars(owner).keys():
            check_first(owner, name, _check)
    if hasattr(module, "_SingleThreadedUnaryStreamMultiCallable"):
        check_first(module._SingleThreadedUnaryStreamMultiCallable, "__call__", _check)
