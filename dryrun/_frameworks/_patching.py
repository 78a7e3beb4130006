"""Patches that fail loudly when a framework has changed."""

import contextlib
import functools
import gc
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from dryrun._process import process

Around = Callable[..., Any]  # takes the original function, then the call's arguments

_wrappers: "weakref.WeakSet[Any]" = weakref.WeakSet()


def harmless_if_live(where: str) -> contextlib.AbstractContextManager[None]:
    """A fault of ours costs a live process a record. In shadow, going on could run a write."""
    return contextlib.nullcontext() if process.shadow else process.guard(where)


def require(owner: Any, name: str, *parameters: str) -> Any:
    """An attribute that a patch relies on, which must take these parameters."""
    place = f"{owner.__name__}.{name}"
    found = getattr(owner, name, None)
    if found is None:
        raise LookupError(f"it has no {place}")
    for parameter in parameters:
        if parameter not in inspect.signature(found).parameters:
            raise LookupError(f"{place} takes no `{parameter}`")
    return found


def wrapped(original: Any, around: Around) -> Any:
    """`original` behind `around`. Frameworks read signatures, so it keeps its own."""
    if inspect.isfunction(original) and original in _wrappers:
        return original

    def plain(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await around(original, *args, **kwargs)

    wrapper = coroutine if inspect.iscoroutinefunction(original) else plain
    _wrappers.add(functools.update_wrapper(wrapper, original))
    return wrapper


def patch(owner: Any, name: str, around: Around, *parameters: str) -> None:
    require(owner, name, *parameters)
    original = inspect.getattr_static(owner, name)
    if isinstance(original, classmethod | staticmethod):
        setattr(owner, name, type(original)(wrapped(original.__func__, around)))
    elif (wrapper := wrapped(original, around)) is not original:
        setattr(owner, name, wrapper)


def _family(base: type) -> Iterator[type]:
    yield base
    children: list[type] = type.__subclasses__(base)
    for child in children:
        yield from _family(child)


def each_subclass(base: Any, cover: Callable[[Any], None]) -> None:
    """Call `cover` on `base` and on every subclass, including those defined later."""
    own = vars(base).get("__init_subclass__")

    def __init_subclass__(cls: type, /, **options: Any) -> None:
        (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**options)
        with harmless_if_live("covering"):
            cover(cls)

    base.__init_subclass__ = classmethod(__init_subclass__)
    for cls in list(_family(base)):
        cover(cls)


def each_instance(base: type, method: str, note: Callable[[Any], None]) -> None:
    """Call `note` on every instance that exists, and on later ones once `method` has run."""

    def guarded(instance: Any) -> None:
        with process.guard("listing_tools"):
            note(instance)

    def construct(original: Any, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(instance, *args, **kwargs)
        guarded(instance)
        return result

    patch(base, method, construct)
    # Tools made before instrument() are known to nothing else, and `doctor` must list them.
    classes = set(map(id, _family(base)))
    for instance in gc.get_objects():
        if id(type(instance)) in classes:
            guarded(instance)


def closure_of(function: Any) -> dict[str, Any]:
    """The cells of the variables that a nested function uses, by name."""
    cells = getattr(function, "__closure__", None)
    return dict(zip(function.__code__.co_freevars, cells, strict=True)) if cells else {}
