"""gRPC clients, sync and asyncio. The protocol does not say what writes, so the name must."""

import re
from typing import Any

from dryrun._guards._rules import check_first, patcher, stop
from dryrun._tripwire._rules import allowlist, is_armed
from dryrun.wall import admit

_READ_WORDS = frozenset(
    """
    get list search query find lookup describe read count exists scroll retrieve recommend watch
    health ping reflection
    """.split()  # noqa: SIM905
)
_WRITE_WORDS = frozenset(
    """
    create update upsert insert delete remove drop set put post add append write save send publish
    commit mutate modify patch edit clear reset purge truncate move rename import upload overwrite
    cancel refund charge pay transfer submit place book reserve approve reject start stop restart
    enqueue push pull ack acknowledge signal terminate lock acquire increment apply assign close
    """.split()  # noqa: SIM905
)
_QUALIFIERS = frozenset({"batch", "bulk", "multi", "stream", "streaming", "server", "run"})
_HARMLESS = re.compile(  # health checks, and Google's models
    r"/grpc\.health\.|/google\.(ai\.generativelanguage|cloud\.aiplatform)\.\w+\."
    r"(Generative|Prediction)Service/"
)
_KINDS = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")


def kind_of(method: str) -> str:
    """`read`, `write` or `unknown`, by the verbs of a name such as /shop.Orders/GetOrCreate."""
    if _HARMLESS.match(method):
        return "read"
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", method.rpartition("/")[2])
    words = [word for word in map(str.lower, words) if word not in _QUALIFIERS]
    verbs = [word for i, word in enumerate(words) if i == 0 or words[i - 1] in ("or", "and")]
    if verbs and _READ_WORDS.issuperset(verbs):
        return "read"
    return "unknown" if _WRITE_WORDS.isdisjoint(words) else "write"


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
    kind = kind_of(method)
    if (kind == "write" or (kind == "unknown" and is_armed())) and not allowlist.has_url(url):
        stop("grpc", url, "a call")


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
