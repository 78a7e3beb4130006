"""When the tripwire is armed, and what it lets through."""

import contextlib
import fnmatch
import functools
import os
import posixpath
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn
from urllib.parse import SplitResult, unquote, urlsplit

from dryrun.runtime._errors import SideEffectBlocked
from dryrun.runtime._patching import Patcher
from dryrun.runtime._process import log, process
from dryrun.runtime._recorder import current, enclosing_call
from shadow_core.errors import ConfigError

_PORTS = {
    "http": 80,
    "https": 443,
    "smtp": 25,
    "ws": 80,
    "wss": 443,
    "postgresql": 5432,
    "mysql": 3306,
    "redis": 6379,
    "mongodb": 27017,
    "amqp": 5672,
    "amqps": 5671,
    **dict.fromkeys(("kafka", "grpc", "tcp", "s3", "aws")),
}
_SYNONYMS = {"postgres": "postgresql", "mariadb": "mysql", "rediss": "redis", "valkey": "redis"}
_FORMS = (
    "a host, a path that starts with / or ./, exec:PROGRAM, "
    f"or a URL with one of these schemes: {', '.join(_PORTS)}"
)

patcher = Patcher()
is_permitted: ContextVar[bool] = ContextVar("dryrun_permitted", default=False)


@dataclass
class Allowlist:
    urls: list[SplitResult] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    programs: list[str] = field(default_factory=list)

    def has_url(self, url: str, *, any_port: bool = True) -> bool:
        """Without `any_port`, a bare host does not count: `localhost` names no one database."""
        parts = urlsplit(url)
        path = posixpath.normpath(unquote(parts.path) or "/")
        return any(
            fnmatch.fnmatchcase(parts.hostname or "", entry.hostname or "")
            and entry.scheme in ("", parts.scheme)
            and (any_port or entry.scheme or entry.port)
            and _port(entry) in (None, _port(parts))
            and is_under(path, entry.path, "/")
            for entry in self.urls
        )


allowlist = Allowlist()


def _port(url: SplitResult) -> int | None:
    return url.port or _PORTS.get(url.scheme)


def is_under(path: str, folder: str, separator: str = os.sep) -> bool:
    return (path + separator).startswith(folder.rstrip(separator) + separator)


def allow(entry: str | os.PathLike[str]) -> None:
    if not isinstance(entry, str) or os.path.isabs(entry) or entry.startswith((".", "~")):
        allowlist.paths.append(os.path.realpath(os.path.expanduser(entry)))
    elif entry.startswith("exec:") and entry != "exec:":
        allowlist.programs.append(entry.removeprefix("exec:"))
    else:
        try:
            url = urlsplit(entry if "://" in entry else f"//{entry}")
            scheme = url.scheme.partition("+")[0]  # SQLAlchemy's URLs name a driver there
            url = url._replace(scheme=_SYNONYMS.get(scheme, scheme))
            usable = url.hostname and url.scheme in ("", *_PORTS) and url.port != 0
        except ValueError:
            usable = False
        if not usable or entry.endswith(":"):
            raise ConfigError(f"instrument(allow=...) got {entry!r}: an entry is {_FORMS}")
        allowlist.urls.append(url)


@contextlib.contextmanager
def permitted() -> Iterator[None]:
    """Let what is inside through, with the tasks and threads that it starts."""
    token = is_permitted.set(True)
    try:
        yield
    finally:
        is_permitted.reset(token)


def is_armed() -> bool:
    if not (process.instrumented and process.shadow) or is_permitted.get():
        return False
    invocation = enclosing_call()
    return invocation is None or invocation.writes or invocation.call.source != "live"


def called_from(*modules: str) -> bool:
    """Whether one of these modules is on the stack, short of an import that it set off."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        if frame.f_globals.get("__name__") in modules:
            return True
        frame = frame.f_back
    return False


def block(kind: str, target: str, advice: str = "") -> NoReturn:
    """Records first, because frameworks swallow exceptions."""
    if recorder := current():
        recorder.note_blocked(kind, target)
    elif process.count("blocked_outside_a_run") == 1:
        log.warning("stopped a side effect outside any run (%s): %r", kind, target)
    advice = advice or "move it into a declared tool, or list it in dryrun.instrument(allow=[...])"
    raise SideEffectBlocked(f"a shadow process stopped a side effect ({kind}: {target}): {advice}")


def check_before(owner: Any, name: str, check: Callable[..., None]) -> None:
    """Call `check` with a method's arguments before the method, whenever the tripwire is armed.

    A coroutine is checked when it is awaited.
    """

    def checked(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_armed():
            check(*args, **kwargs)
        return original(*args, **kwargs)

    patcher.patch(owner, name, checked)


def check_events(checks: dict[str, Callable[..., None]]) -> None:
    """Call a check with an audit event's arguments, whenever the tripwire is armed."""

    def if_armed(check: Callable[..., None], *args: Any) -> None:
        if is_armed():
            check(*args)

    patcher.on_audit_events(
        {event: functools.partial(if_armed, check) for event, check in checks.items()}
    )
