"""What all guards share: when they act, what the allowlist exempts, and how they patch."""

import ctypes
import gc
import inspect
from collections.abc import Awaitable, Callable, Generator
from typing import Any, NoReturn, TypeVar

from dryrun.runtime._patching import Around, Patcher, require
from dryrun.runtime._process import process
from dryrun.safety.guards import _test_lines
from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire import block
from dryrun.safety.wall import opening

T = TypeVar("T")
Q = TypeVar("Q")
# A guard's logic without its I/O: it yields a query, and is sent the first value of the result.
Steps = Generator[str, Any, T]

patcher = Patcher()


def is_guarding() -> bool:
    """Unlike the tripwire, a guard can tell a read from a write, so it acts inside reads too."""
    if not (process.instrumented and process.shadow):
        return False
    return not (_test_lines.under_way and _test_lines.is_the_tests_own())


def url_of(scheme: str, host: Any, port: Any, path: Any = "") -> str:
    """A server as the allowlist names it. A Unix socket counts as localhost."""
    name = host.decode() if isinstance(host, bytes) else str(host or "localhost")
    name = "localhost" if name.startswith(("/", "@")) else name
    name = f"[{name}]" if ":" in name else name
    place = path.decode() if isinstance(path, bytes) else "" if path is None else str(path)
    return f"{scheme}://{name}{f':{port}' if port else ''}{f'/{place}' if place else ''}"


def is_private(url: str) -> bool:
    return allowlist.has_database(url)


def stop(kind: str, url: str, what: str, *, may_be_a_read: bool = False) -> NoReturn:
    harmless = "it changes nothing" if may_be_a_read else "only shadow processes use it"
    advice = (
        f"move it into a function under @dryrun.write, or if {harmless}, "
        f"call dryrun.instrument(allow=[{url!r}])"
    )
    if _test_lines.under_way:
        advice += ". A test's own set-up belongs in a fixture, or in the test function's own lines"
    block(kind, f"{url}: {what}", advice, entry=url if may_be_a_read else None)


def follow(steps: Generator[Q, Any, T], query: Callable[[Q], Any]) -> T:
    answer = None
    while True:
        try:
            text = steps.send(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        answer = query(text)


async def afollow(steps: Generator[Q, Any, T], query: Callable[[Q], Awaitable[Any]]) -> T:
    answer = None
    while True:
        try:
            text = steps.send(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        answer = await query(text)


def patch(owner: Any, name: str, around: Around) -> None:
    """`Patcher.patch`, for types written in C too."""
    if not (isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE):
        patcher.patch(owner, name, around)
        return
    _put(owner, name, patcher.wrap(require(owner, name), around))


def _put(owner: type, name: str, member: Any) -> None:
    # Such a type refuses setattr. A subclass would miss the objects that exist already and
    # those that the library makes itself, so the member goes into the type's own dictionary.
    [members] = gc.get_referents(vars(owner))
    members[name] = member
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


_IMMUTABLE_TYPE = 1 << 8


def guard(owner: Any, name: str, around: Around) -> None:
    """Patch a method for the time that the guards act."""

    def if_guarding(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs) if is_guarding() else original(*args, **kwargs)

    patch(owner, name, if_guarding)


def guard_assignment(owner: type, name: str, around: Around) -> None:
    """`guard`, for assigning to an attribute of a type written in C."""
    attribute = require(owner, name)

    def assign(instance: Any, value: Any) -> None:
        if is_guarding():
            around(attribute.__set__, instance, value)
        else:
            attribute.__set__(instance, value)

    _put(owner, name, property(attribute.__get__, assign))


def check_first(owner: Any, name: str, check: Callable[..., None]) -> None:
    def checked(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        check(*args, **kwargs)
        return original(*args, **kwargs)

    guard(owner, name, checked)


def opens_connections(owner: Any, name: str, *, native: bool = False) -> None:
    """Let this function through the wall, since what it connects is guarded."""

    def plain(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with opening(native=native):
            return original(*args, **kwargs)

    async def awaited(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with opening():
            return await original(*args, **kwargs)

    patch(owner, name, awaited if is_async(getattr(owner, name)) else plain)


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(inspect.unwrap(function))


def answered(function: Any, value: T) -> T | Awaitable[T]:
    """`value`, as that function would return it."""

    async def later() -> T:
        return value

    return later() if is_async(function) else value
