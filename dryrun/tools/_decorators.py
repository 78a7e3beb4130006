"""`read`, `write` and `state`: how code declares a tool's kind."""

import functools
import inspect
import sys
from collections.abc import Callable, Collection
from typing import Any, TypeVar, overload

from dryrun.codec._models import unspent
from dryrun.replay._plausible import plausible
from dryrun.runtime._code import tool_code
from dryrun.runtime._process import process
from dryrun.runtime._tool import Tool
from dryrun.tools._bypass import refuse_bypass
from dryrun.tools._dispatch import acall_tool, call_tool, is_watched
from dryrun.tools._generators import async_stream_wrapper, stream_tool
from dryrun.tools._signature import Arguments, Signature
from shadow_core.run import ToolKind

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S")
Callback = Callable[..., Any] | None
Failed = Callable[[Any], bool] | None

_MARK = "__dryrun_tool__"
_CACHE_METHODS = ("cache_clear", "cache_info")  # of `lru_cache`, which `wraps` does not copy


def declared(function: Any) -> Tool | None:
    """What a decorator declared, under any `functools.wraps`, partial or bound method."""
    while isinstance(function, functools.partial) and not hasattr(function, _MARK):
        function = function.func
    tool = getattr(function, _MARK, None)
    return tool if isinstance(tool, Tool) else None


def _wrap(function: Any, tool: Tool, signature: Signature) -> Any:
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    hides_async = inspect.iscoroutinefunction(inspect.unwrap(function))
    resolved = False

    def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tool, Arguments]:
        nonlocal resolved
        # At the first call, since an annotation may name a class that is defined further down.
        if not resolved and (process.shadow or process.intercept):
            tool.returns = returns = signature.returns(yields=yields)
            if yields and tool.simulate is None and (tool.kind == "write" or tool.saves):
                tool.simulate = lambda arguments: [plausible(returns.__args__[0], arguments)]
            resolved = True
        return tool, signature.bind(args, kwargs)

    def plain(*args: Any, **kwargs: Any) -> Any:
        if not is_watched():
            return function(*args, **kwargs)
        return call_tool(*prepare(args, kwargs), lambda: function(*args, **kwargs), hides_async)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if not is_watched():
            return await function(*args, **kwargs)
        return await acall_tool(*prepare(args, kwargs), lambda: function(*args, **kwargs))

    def generator(*args: Any, **kwargs: Any) -> Any:
        if not is_watched():
            return (yield from function(*args, **kwargs))
        return (yield from stream_tool(*prepare(args, kwargs), lambda: function(*args, **kwargs)))

    if inspect.isasyncgenfunction(function):
        return async_stream_wrapper(prepare, function)
    return generator if yields else coroutine if inspect.iscoroutinefunction(function) else plain


def _sparing(callback: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(callback)
    def spare(**given: Any) -> Any:
        return callback(**{name: unspent(value) for name, value in given.items()})

    return spare


def _declare(
    function: Any,
    label: str,
    kind: ToolKind,
    name: str | None,
    omit: Collection[str],
    simulate: Callback = None,
    impact: Callback = None,
    read_if: Callback = None,
    **options: Any,
) -> Any:
    def decorate(function: Any) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        inner = function.func if isinstance(function, functools.partial) else function
        if not (inspect.isroutine(inner) or (callable(inner) and hasattr(inner, "__wrapped__"))):
            raise TypeError(
                f"@dryrun.{label} takes a function, not a {type(function).__name__}: put it right "
                "above the `def`, below any framework's decorator, and pass options by keyword"
            )
        tool = Tool(name or inner.__name__, kind, declared=True, **options)
        if kind == "write" or tool.saves:
            refuse_bypass(function, label)
        signature = Signature(function, tool.name, [omit] if isinstance(omit, str) else omit)
        tool.validate = signature.validate
        tool.simulate = signature.by_name(simulate, "simulate") if simulate else None
        tool.impact = signature.by_name(_sparing(impact), "impact") if impact else None
        if inspect.iscoroutinefunction(read_if):
            raise TypeError(f"read_if= of {tool.name} must be a plain function, and not async")
        tool.read_if = signature.by_name(_sparing(read_if), "read_if") if read_if else None
        wrapper = functools.wraps(function)(_wrap(function, tool, signature))
        for method in _CACHE_METHODS:
            if hasattr(function, method):
                setattr(wrapper, method, getattr(function, method))
        setattr(wrapper, _MARK, tool)
        process.register(tool.name, kind, f"@dryrun.{label} in {inner.__module__}", bool(read_if))
        tool_code.note(tool.name, function)
        return wrapper

    return decorate if function is None else decorate(function)


@overload
def read(function: F, /) -> F: ...
@overload
def read(
    *, name: str | None = None, failed: Failed = None, tape: bool = True, omit: Collection[str] = ()
) -> Callable[[F], F]: ...
def read(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    failed: Failed = None,
    tape: bool = True,
    omit: Collection[str] = (),
) -> Any:
    """Declare a tool that changes nothing.

    A shadow process answers it from the tape, and runs it if the tape has no answer or `tape` is
    false. `omit` names parameters that are never recorded, such as a credential.
    """
    return _declare(function, "read", "read", name, omit, failed=failed, tape=tape)


@overload
def write(function: F, /) -> F: ...
@overload
def write(
    *,
    name: str | None = None,
    simulate: Callback = None,
    failed: Failed = None,
    impact: Callback = None,
    read_if: Callback = None,
    omit: Collection[str] = (),
) -> Callable[[F], F]: ...
def write(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    simulate: Callback = None,
    failed: Failed = None,
    impact: Callback = None,
    read_if: Callback = None,
    omit: Collection[str] = (),
) -> Any:
    """Declare a tool that changes something. It never runs in a shadow process.

    There its result comes from the tape, or else from `simulate`, or else is made up from the
    return annotation. `simulate` and `impact` (one line on what the call does) take any of the
    tool's parameters by name. `failed` takes a result and says whether it means failure.

    For a tool that also reads, `read_if` takes parameters in the same way and says whether this
    call is a read: `@dryrun.write(read_if=lambda method: method == "GET")`.
    """
    return _declare(
        function, "write", "write", name, omit, simulate, impact, read_if, failed=failed
    )


class _State:
    """Declares the agent's own memory, which is replayed and never scored."""

    @overload
    def load(self, function: F, /) -> F: ...
    @overload
    def load(
        self, /, *, name: str | None = None, merge: Callback = None, omit: Collection[str] = ()
    ) -> Callable[[F], F]: ...
    def load(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        merge: Callback = None,
        omit: Collection[str] = (),
    ) -> Any:
        """A shadow process loads what the primary loaded.

        For a run that loads after it has saved, `merge(loaded, save_name, save_arguments)`
        returns what the load would give after that save.
        """
        return _declare(function, "state.load", "state", name, omit, merge=merge)

    @overload
    def save(self, function: F, /) -> F: ...
    @overload
    def save(
        self, /, *, name: str | None = None, omit: Collection[str] = ()
    ) -> Callable[[F], F]: ...
    def save(
        self, function: Any = None, /, *, name: str | None = None, omit: Collection[str] = ()
    ) -> Any:
        """A shadow process holds the save back."""
        return _declare(function, "state.save", "state", name, omit, saves=True)

    @overload
    def store(
        self,
        store: S,
        /,
        *,
        name: str | None = None,
        loads: Collection[str] = (),
        saves: Collection[str] | None = None,
    ) -> S: ...
    @overload
    def store(
        self,
        /,
        *,
        name: str | None = None,
        loads: Collection[str] = (),
        saves: Collection[str] | None = None,
    ) -> Callable[[S], S]: ...
    def store(
        self,
        store: Any = None,
        /,
        *,
        name: str | None = None,
        loads: Collection[str] = (),
        saves: Collection[str] | None = None,
    ) -> Any:
        """Declare a whole store: a dict, an object, or as a decorator its class.

        Use what it returns. `loads` names methods that only read, though their names do not say so.
        With `saves`, only the methods in the two lists are state, and the others run as they are.
        """
        from dryrun.tools._stores import declare_store

        package = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if store is None:
            return lambda store: declare_store(store, name, loads, saves, package)
        return declare_store(store, name, loads, saves, package)


state = _State()
