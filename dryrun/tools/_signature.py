"""A decorated function's parameters: which are recorded, and what they must hold."""

import collections.abc
import functools
import inspect
import re
import typing
from collections.abc import Callable, Collection
from typing import Any

from dryrun.codec._annotations import misfit

# What frameworks pass to a tool beside the model's arguments. They hold clients and credentials.
_CONTEXT = re.compile(
    r"\b(RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig|Injected[A-Z]\w*"
    r"|(Async)?CallbackManager\w*|HttpRequest|starlette\.requests\.Request|(mcp|workflows|adk)\.[\w.]*Context)\b"
)
_CONTEXT_CLASSES = frozenset({"RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime"})
_PLAIN_CONTEXTS = ("workflows.", "google.adk.")  # LlamaIndex and ADK call theirs just `Context`
_STREAMS = (collections.abc.Iterable, collections.abc.AsyncIterable)
_Parameter = inspect.Parameter


def _is_context(cls: type) -> bool:
    name = cls.__name__
    return name in _CONTEXT_CLASSES or (
        name == "Context" and cls.__module__.startswith(_PLAIN_CONTEXTS)
    )


class Arguments(dict[str, Any]):
    """The recorded arguments of one call, which remember the rest for the author's callbacks."""

    __slots__ = ("everything", "mismatch")
    everything: dict[str, Any]
    mismatch: TypeError | None


class Signature:
    def __init__(self, function: Callable[..., Any], name: str, omit: Collection[str]) -> None:
        self._function, self._name = function, name
        self._signature = inspect.signature(function)
        self.parameters = parameters = self._signature.parameters
        kinds = {parameter.kind: key for key, parameter in parameters.items()}
        self._var_keyword = kinds.get(_Parameter.VAR_KEYWORD)
        self._positional = [k for k, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._defaults = {k: p.default for k, p in parameters.items() if p.default is not p.empty}
        plain = kinds.keys() <= {_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY}
        self._plain_names = set(parameters) if plain else None
        if not self._var_keyword and (unknown := set(omit) - set(parameters)):
            raise TypeError(f"{name} has no parameter {min(unknown)!r} to omit")
        self._omitted = {*omit, *({"self", "cls"} & set(list(parameters)[:1]))} | {
            key for key, given in parameters.items() if _CONTEXT.search(str(given.annotation))
        }

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """Defaults are filled in, so that leaving one out is the same call as spelling it out."""
        mismatch = None
        given = dict(zip(self._positional, args, strict=False), **kwargs)
        everything = given.copy()
        for key, default in self._defaults.items():
            everything.setdefault(key, default)
        # Signature.bind would be a third of all that recording costs, so plain calls skip it.
        if len(given) != len(args) + len(kwargs) or everything.keys() != self._plain_names:
            try:
                bound = self._signature.bind(*args, **kwargs)
            except TypeError as error:
                mismatch, everything = TypeError(f"{self._name}() {error}"), given
            else:
                bound.apply_defaults()
                more = bound.arguments.pop(self._var_keyword or "", {})
                everything = bound.arguments | more
        arguments = Arguments()
        for key, value in everything.items():
            if key not in self._omitted and not _is_context(type(value)):
                arguments[key] = value
        arguments.everything, arguments.mismatch = everything, mismatch
        return arguments

    def _resolved(self, annotation: Any) -> Any:
        """Each on its own, since one name imported only for type checkers would fail them all."""
        if annotation is _Parameter.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        inner = inspect.unwrap(getattr(self._function, "func", self._function))
        try:
            names = getattr(inner, "__globals__", {})
            return typing.get_type_hints(holder, names, names, include_extras=True)["it"]
        except Exception:
            return Any

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        return {
            key: self._resolved(parameter.annotation)
            for key, parameter in self.parameters.items()
            if parameter.kind not in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)
        }

    def returns(self, *, yields: bool) -> Any:
        annotation = self._resolved(self._signature.return_annotation)
        if not yields:
            return annotation
        origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
        item = (
            parts[0] if parts and isinstance(origin, type) and issubclass(origin, _STREAMS) else Any
        )
        return list[item]  # type: ignore[valid-type]

    def validate(self, arguments: Arguments) -> None:
        if arguments.mismatch:
            raise arguments.mismatch
        for key, value in arguments.items():
            if key not in self._hints or value is self.parameters[key].default:
                continue
            if problem := misfit(value, self._hints[key]):
                raise TypeError(f"{self._name}() got a bad {key!r}: {problem}")

    def by_name(self, callback: Callable[..., Any], role: str) -> Callable[[Arguments], Any]:
        """Let an author's callback take whichever of the tool's parameters it wants."""
        wanted = inspect.signature(callback).parameters.values()
        if any(parameter.kind is _Parameter.VAR_KEYWORD for parameter in wanted):
            named = {parameter.name for parameter in wanted}
            return lambda arguments: callback(
                **{k: v for k, v in arguments.everything.items() if k in arguments or k in named}
            )
        names = [each.name for each in wanted if each.kind is not _Parameter.VAR_POSITIONAL]
        for each in wanted:
            needed = each.name in names and each.default is _Parameter.empty
            if needed and each.name not in self.parameters and not self._var_keyword:
                raise TypeError(
                    f"{role}= of {self._name} takes {each.name!r}, which is not one of the tool's "
                    f"parameters ({', '.join(self.parameters) or 'it has none'})"
                )
        return lambda arguments: callback(
            **{name: arguments.everything[name] for name in names if name in arguments.everything}
        )
