"""`dryrun.state.store`: a whole conversation store, declared in one line."""

import builtins
import contextlib
import datetime
import functools
import inspect
import logging
import re
import types
from collections.abc import Collection, Iterator, MutableMapping
from contextvars import ContextVar
from typing import Any

from dryrun.codec._objects import LOCK_TYPES, flatten, restore
from dryrun.codec._passive import attributes_of, is_own_class, is_row
from dryrun.codec._values import to_json
from dryrun.replay._plausible import plausible
from dryrun.runtime._code import tool_code
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current, recording
from dryrun.runtime._tool import Tool
from dryrun.tools._dispatch import acall_tool, call_tool, is_watched
from dryrun.tools._generators import async_stream_wrapper, stream_tool
from dryrun.tools._merging import merged
from dryrun.tools._saving import current_save
from dryrun.tools._signature import Arguments, Signature
from dryrun.tools._state_dict import StateDict

_LOAD = re.compile(
    r"a?(?:get|load|read|fetch|find|list|search|query|has|is|exists?|count|contains|retrieve|lookup"
    r"|recent|last|history|messages|keys|values|items|all|len|getitem)(?:_|$)"
)
_ALSO_SAVES = re.compile(r"(?:^|_)(?:or|and)_")  # get_or_create
_ITEM_METHODS = ("__getitem__", "__setitem__", "__delitem__", "__contains__", "__len__")
# They set the store up or end it, which a shadow process must do for real to be able to read.
_LIFECYCLE = re.compile(
    r"a?(?:connect|disconnect|open|close|start|stop|startup|shutdown|dispose|init|initiali[sz]e"
    r"|setup|session|connection|conn|cursor|transaction|lock|get_(?:lock|conn|connection|db))"
)
_HARMLESS_MODULES = frozenset(
    [
        "asyncio",
        "builtins",
        "collections",
        "copy",
        "dataclasses",
        "datetime",
        "dryrun",
        "functools",
        "itertools",
        "json",
        "logging",
        "math",
        "operator",
        "random",
        "re",
        "secrets",
        "threading",
        "time",
        "typing",
        "uuid",
    ]
)
_SETTINGS: tuple[type, ...] = (
    int,
    float,
    type(None),
    datetime.timedelta,
    logging.Logger,
    re.Pattern,
    *LOCK_TYPES,
)
_DECLARED = "__dryrun_store__"

# Set while a store works. What it asks of itself is no news.
_working: ContextVar[bool] = ContextVar("dryrun_store_working", default=False)


Names = Collection[str]


def declare_store(
    store: Any, name: str | None, loads: Names, saves: Names | None, package: str
) -> Any:
    if isinstance(store, type):
        return _declare_class(store, name or store.__name__, loads, saves)
    if isinstance(store, StateDict) or hasattr(type(store), _DECLARED):
        return store
    cls: Any = type(store)
    if isinstance(store, MutableMapping) and (issubclass(cls, dict) or not _is_on_disk(store)):
        if not is_own_class(cls, package):
            return StateDict(store, name or _next_name(), package)
    elif cls.__module__ == "builtins" or inspect.isroutine(store):
        raise TypeError(
            f"dryrun.state.store takes a dict, a store object or its class, not a {cls.__name__}: "
            "for functions, use @dryrun.state.load and @dryrun.state.save"
        )
    # A class of its own, so that other instances stay as they are.
    own = types.new_class(cls.__name__, (cls,), None, lambda body: body.update(__slots__=()))
    own.__module__, own.__qualname__ = cls.__module__, cls.__qualname__
    _wrap_methods(own, name or cls.__name__, loads, saves)
    object.__setattr__(store, "__class__", own)
    _tape_dicts(store, name or cls.__name__)
    return store


def _next_name() -> str:
    names = (f"store{number if number > 1 else ''}" for number in range(1, len(process.tools) + 2))
    return next(name for name in names if name not in process.tools)


def _is_on_disk(mapping: Any) -> bool:
    return type(mapping).__module__.partition(".")[0] not in (
        "collections",
        "cachetools",
        "weakref",
    )


def _declare_class(cls: Any, name: str, loads: Names, saves: Names | None) -> Any:
    construct = cls.__init__

    @functools.wraps(construct)
    def __init__(store: Any, /, *args: Any, **kwargs: Any) -> None:
        construct(store, *args, **kwargs)
        _tape_dicts(store, name)

    _wrap_methods(cls, name, loads, saves)
    cls.__init__ = __init__
    return cls


def _tape_dicts(store: Any, name: str) -> None:
    """A store that is nothing but dicts can run for real, on a replay's own copies of them."""
    attributes = attributes_of(store)
    dicts = {key: value for key, value in attributes.items() if isinstance(value, dict)}
    rest = (value for key, value in attributes.items() if key not in dicts)
    if not dicts or isinstance(store, dict) or not all(isinstance(v, _SETTINGS) for v in rest):
        return
    if not _stays_in_memory(type(store), set()):
        return
    package = type(store).__module__.partition(".")[0]
    for key, entries in dicts.items():
        object.__setattr__(store, key, StateDict(entries, f"{name}.{key.lstrip('_')}", package))


def _stays_in_memory(value: Any, seen: set[int]) -> bool:
    """Whether its code names nothing that could reach a file, a database or a shared variable."""
    if id(value) in seen or isinstance(value, (*_SETTINGS, str, tuple, frozenset)):
        return True
    seen.add(id(value))
    if isinstance(value, property):
        return all(_stays_in_memory(each, seen) for each in (value.fget, value.fset))
    value = inspect.unwrap(getattr(value, "__func__", value))
    is_module = isinstance(value, types.ModuleType)
    module = value.__name__ if is_module else getattr(value, "__module__", None)
    is_code = is_module or isinstance(value, type) or inspect.isroutine(value)
    if is_code and str(module).partition(".")[0] in _HARMLESS_MODULES | {"abc", "_collections"}:
        return value is not builtins.open
    if isinstance(value, type):
        if hasattr(value, "model_fields") and not is_row(value):
            return True
        members = (each for cls in value.__mro__[:-1] for each in vars(cls).values())
        code = [each for each in members if inspect.isroutine(each) or isinstance(each, property)]
        return not is_row(value) and all(_stays_in_memory(each, seen) for each in code)
    if not inspect.isfunction(value):
        return False
    if value.__code__.co_filename.startswith("<"):  # a dataclass's generated methods
        return True
    named = [cell.cell_contents for cell in value.__closure__ or ()]
    return all(_stays_in_memory(each, seen) for each in [*named, *_globals_of(value)])


def _globals_of(function: Any, code: Any = None) -> Iterator[Any]:
    import dis

    for instruction in dis.get_instructions(code or function.__code__):
        if instruction.opname == "LOAD_GLOBAL":
            name = instruction.argval
            yield function.__globals__.get(name, getattr(builtins, name, ...))
        elif instruction.opname == "IMPORT_NAME":
            yield types.ModuleType(instruction.argval)
        elif inspect.iscode(instruction.argval):
            yield from _globals_of(function, instruction.argval)


def _wrap_methods(cls: Any, name: str, loads: Names, saves: Names | None) -> None:
    loads = [loads] if isinstance(loads, str) else loads
    saves = [saves] if isinstance(saves, str) else saves
    for option, methods in (("loads", loads), ("saves", saves or ())):
        for missing in set(methods) - set(dir(cls)):
            raise TypeError(f"{name} has no method {missing!r}, which {option}= names")
    process.register(name, "state", "dryrun.state.store")
    for method in dir(cls):
        found = inspect.getattr_static(cls, method)
        function = found.fget if isinstance(found, property) else getattr(found, "__func__", found)
        is_public = not method.startswith("_") or method in _ITEM_METHODS
        is_named = method in loads or method in (saves or ())
        is_taken = is_named or (saves is None and is_public and not _LIFECYCLE.fullmatch(method))
        if not (is_taken and inspect.isfunction(function)):
            continue
        if function.__module__.startswith(("pydantic", "collections", "_collections")):
            continue  # such as MutableMapping's, which are built on the store's own
        bare = method.strip("_")
        reads = method in loads or bool(_LOAD.match(bare) and not _ALSO_SAVES.search(bare))
        reads = (reads and method not in (saves or ())) or isinstance(found, property)
        wrapper = _Method(function, f"{name}.{bare}", saves=not reads).wrapper()
        tool_code.note(f"{name}.{bare}", types.MethodType(function, cls))
        if isinstance(found, property):
            setattr(cls, method, found.getter(wrapper))
        else:
            setattr(cls, method, wrapper if found is function else type(found)(wrapper))
    setattr(cls, _DECLARED, True)


class _Method:
    """A load comes from the tape. Any other method is a save, and is held back."""

    def __init__(self, function: Any, name: str, *, saves: bool) -> None:
        self._function, self._name, self._saves = function, name, saves
        self._signature = Signature(function, name, ())
        self._package = function.__module__.partition(".")[0]

    def wrapper(self) -> Any:
        function, inner = self._function, inspect.unwrap(self._function)

        def plain(*args: Any, **kwargs: Any) -> Any:
            if self._skips_dispatch(args):
                return function(*args, **kwargs)
            if inspect.isgeneratorfunction(function) and not process.shadow:
                steps = functools.partial(function, *args, **kwargs)
                return stream_tool(*self._plan(args, kwargs), steps, self._at_work)

            def run() -> Any:
                with self._at_work():
                    found = function(*args, **kwargs)
                    return (
                        list(found)
                        if process.shadow and type(found) is types.GeneratorType
                        else found
                    )

            value = self._restored(call_tool(*self._plan(args, kwargs), run))
            return iter(value or ()) if inspect.isgeneratorfunction(function) else value

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            if self._skips_dispatch(args):
                return await function(*args, **kwargs)

            async def run() -> Any:
                with self._at_work():
                    return await function(*args, **kwargs)

            return self._restored(await acall_tool(*self._plan(args, kwargs), run))

        live_stream = async_stream_wrapper(self._plan, function, self._at_work)

        async def stream(*args: Any, **kwargs: Any) -> Any:
            if self._skips_dispatch(args):
                async for item in function(*args, **kwargs):
                    yield item
                return
            if not process.shadow:
                async with contextlib.aclosing(live_stream(*args, **kwargs)) as items:
                    async for item in items:
                        yield item
                return

            async def run() -> Any:
                with self._at_work():
                    return [item async for item in function(*args, **kwargs)]

            for item in self._restored(await acall_tool(*self._plan(args, kwargs), run)) or ():
                yield item

        if inspect.isasyncgenfunction(function):
            return functools.wraps(function)(stream)
        if inner is not function and (
            inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)
        ):
            return function  # a context manager, such as for a lock or a connection
        return functools.wraps(function)(
            coroutine if inspect.iscoroutinefunction(function) else plain
        )

    def _at_work(self) -> contextlib.AbstractContextManager[None]:
        return _inside_store_method(self._name if self._saves else None)

    def _skips_dispatch(self, args: tuple[Any, ...]) -> bool:
        if not is_watched() or (_working.get() and not (process.shadow and self._saves)):
            return True
        return bool(args) and any(type(v) is StateDict for v in attributes_of(args[0]).values())

    def _plan(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tool, Arguments]:
        arguments = self._signature.bind(args, kwargs)
        tool = Tool(self._name, "state", self._saves, encode=self._flat, declared=True)
        if process.shadow and not self._saves:
            tool.merge = (
                functools.partial(merged, arguments) if self._must_merge(arguments) else None
            )
        elif process.shadow:
            tool.simulate = None if self._is_taped() else self._simulated_result
        return tool, arguments

    def _is_taped(self) -> bool:
        tape = recorder.tape if (recorder := current()) else None
        return tape is not None and tape.find_save(self._name) is not None

    def _simulated_result(self, arguments: Arguments) -> Any:
        returns = self._signature.returns(yields=False)
        return None if returns is Any else plausible(returns, arguments)

    def _must_merge(self, arguments: Arguments) -> bool:
        """Not if the primary made this load after the very saves that this run has made."""
        recorder = current()
        if recorder is None or recorder.tape is None:
            return False
        with recorder.lock:
            theirs = recorder.tape.with_primary_ids(self._name, to_json(dict(arguments)))
            index = recorder.tape.find_load(self._name, theirs, earliest=False)
        saves = [call for call in recorder.run.calls if call.saves]
        return index is None or not recorder.tape.saved_alike(index, saves)

    def _flat(self, value: Any) -> Any:
        return flatten(value, lambda cls: is_row(cls) or is_own_class(cls, self._package))

    def _restored(self, value: Any) -> Any:
        return restore(value) if process.shadow else value


@contextlib.contextmanager
def _inside_store_method(save: str | None) -> Iterator[None]:
    before, outer_save = _working.get(), current_save.get()
    _working.set(True)
    current_save.set(None if process.shadow else save)
    try:
        with recording(current() if process.shadow else None):
            yield
    finally:
        _working.set(before)
        current_save.set(outer_save)
