"""The one way in which dryrun changes a library.

    patcher = Patcher()

    def _execute(original, client, /, *args, **kwargs):
        ...
        return original(client, *args, **kwargs)

    patcher.when_imported("redis", lambda m: patcher.patch(m.Redis, "execute_command", _execute))

A patch fails loudly when the library has changed, and `patcher.undo()` takes it out again.
"""

import contextlib
import functools
import gc
import inspect
import itertools
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dryrun.runtime._process import process

Around = Callable[..., Any]  # takes the original function, then the call's arguments with `self`

_INHERITED = object()
_waiting: dict[str, list[Callable[[Any], None]]] = {}


@dataclass(eq=False)
class _Change:
    around: Around = operator.call
    restore: Callable[[], None] = lambda: None


class Patcher:
    """Patches that belong together, and are undone together.

    Patches of one function stack, the latest outermost. With `once`, a function that this patcher
    has wrapped is left as it is, for a caller that meets a method again in every subclass.
    """

    def __init__(self, *, once: bool = False) -> None:
        self._once = once
        self._wrappers: weakref.WeakSet[Any] = weakref.WeakSet()
        # Weak, since an agent may define a class for each request. A wrapper holds its change.
        self._changes: weakref.WeakValueDictionary[int, _Change] = weakref.WeakValueDictionary()
        self._order = itertools.count()
        self._held: list[_Change] = []  # those that no wrapper holds

    def patch(self, owner: Any, name: str, around: Around, *parameters: str) -> None:
        """Put `around` in front of a class's or module's function, which takes `parameters`."""
        require(owner, name, *parameters)
        found = inspect.getattr_static(owner, name)
        is_unbound = isinstance(found, classmethod | staticmethod)
        original = found.__func__ if is_unbound else found
        if not self._skips(original):
            change = self._begin(around)
            wrapper = self._wrapper(original, change)
            change.restore = _assign(owner, name, type(found)(wrapper) if is_unbound else wrapper)

    def wrap(self, original: Any, around: Around) -> Any:
        """`original` behind `around`, for a function that is passed on rather than looked up."""
        return original if self._skips(original) else self._wrapper(original, self._begin(around))

    def replace(self, owner: Any, name: str, value: Any) -> None:
        self._hold(_assign(owner, name, value))

    def when_imported(self, name: str, callback: Callable[[Any], None]) -> None:
        """Call `callback(module)` now if it is imported, or else as soon as it is.

        A callback that raises fails the import, and is called again at the next attempt.
        """
        if sys.modules.get(name) is not None:
            callback(sys.modules[name])
            return
        is_first = name not in _waiting
        callbacks = _waiting.setdefault(name, [])
        callbacks.append(callback)
        self._hold(lambda: callbacks.remove(callback))
        if is_first:
            _watch_import(name)

    def each_subclass(self, base: Any, patch_class: Callable[[Any], None]) -> None:
        """Call `patch_class` on `base` and on every subclass, including those defined later."""
        own = vars(base).get("__init_subclass__")

        def __init_subclass__(cls: Any, /, **options: Any) -> None:
            (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**options)
            with harmless_if_live("covering"):
                patch_class(cls)

        self.replace(base, "__init_subclass__", classmethod(__init_subclass__))
        for cls in list(_family(base)):
            patch_class(cls)

    def each_instance(self, base: type, method: str, note: Callable[[Any], None]) -> None:
        """Call `note` on every instance that exists, and on later ones once `method` has run."""

        def guarded(instance: Any) -> None:
            with process.guard("listing_tools"):
                note(instance)

        def construct(original: Any, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = original(instance, *args, **kwargs)
            guarded(instance)
            return result

        self.patch(base, method, construct)
        # Tools made before instrument() are known to nothing else, and `doctor` must list them.
        classes = set(map(id, _family(base)))
        for instance in gc.get_objects():
            if id(type(instance)) in classes:
                guarded(instance)

    def on_audit_events(self, handlers: Mapping[str, Callable[..., None]]) -> None:
        """Call a handler with the arguments of each audit event of that name."""
        active = dict(handlers)

        def hook(event: str, args: tuple[Any, ...]) -> None:
            if event in active:
                active[event](*args)

        sys.addaudithook(hook)
        self._hold(active.clear)  # Python cannot take a hook out

    def undo(self) -> None:
        """A wrapper that was since imported by name or patched over stays, and passes calls on."""
        for _, change in sorted(self._changes.items(), reverse=True):
            change.around = operator.call
            change.restore()
        for collection in (self._changes, self._wrappers, self._held):
            collection.clear()

    def _begin(self, around: Around) -> _Change:
        change = self._changes[next(self._order)] = _Change(around)
        return change

    def _hold(self, restore: Callable[[], None]) -> None:
        change = self._begin(operator.call)
        change.restore = restore
        self._held.append(change)

    def _skips(self, original: Any) -> bool:
        return self._once and inspect.isfunction(original) and original in self._wrappers

    def _wrapper(self, original: Any, change: _Change) -> Any:
        # A real function with the original's signature. wrapt's proxies cannot be copied or
        # pickled, as tools are, and would call `around` before a coroutine is awaited.
        def plain(*args: Any, **kwargs: Any) -> Any:
            return change.around(original, *args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await change.around(original, *args, **kwargs)

        wrapper = coroutine if inspect.iscoroutinefunction(original) else plain
        self._wrappers.add(functools.update_wrapper(wrapper, original))
        return wrapper


def _assign(owner: Any, name: str, value: Any) -> Callable[[], None]:
    """Set an attribute, and return what puts it back."""
    before = vars(owner).get(name, _INHERITED)
    setattr(owner, name, value)

    def restore() -> None:
        if vars(owner).get(name) is not value:
            return
        if before is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, before)

    return restore


def _watch_import(name: str) -> None:
    import wrapt  # here, to keep `import dryrun` quick

    def imported(module: Any) -> None:
        try:
            for callback in _waiting[name]:
                callback(module)
        except BaseException:
            # wrapt forgets a hook once it has run, and keeps one only for a module that is absent.
            sys.modules.pop(name, None)
            _watch_import(name)
            raise
        del _waiting[name]

    wrapt.register_post_import_hook(imported, name)


def _family(base: type) -> Iterator[type]:
    yield base
    children: list[type] = type.__subclasses__(base)
    for child in children:
        yield from _family(child)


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


def harmless_if_live(where: str) -> contextlib.AbstractContextManager[None]:
    """A fault of ours costs a live process a record. In shadow, going on could run a write."""
    return contextlib.nullcontext() if process.shadow else process.guard(where)


def closure_of(function: Any) -> dict[str, Any]:
    """The cells of the variables that a nested function uses, by name."""
    cells = getattr(function, "__closure__", None)
    return dict(zip(function.__code__.co_freevars, cells, strict=True)) if cells else {}
