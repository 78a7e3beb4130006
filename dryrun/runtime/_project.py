"""Follows names through the project's source: imports, classes, and the places that call things."""

import ast
import copy
import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from dryrun.runtime._source import (
    Binding,
    Scope,
    chain_of,
    is_library,
    last_name,
    parse,
    submodule,
    text_of,
    top_module,
)

_PLAIN_BASES = ("ABC", "Generic", "Protocol", "object")
_MAX_HOPS = 20  # of imports that lead to other imports


class Symbol(NamedTuple):
    scope: Scope
    name: str

    @property
    def bindings(self) -> list[Binding]:
        return self.scope.bindings.get(self.name, [])


# A name of the project's, one of its modules, or the dotted name of something in a library.
Found = Symbol | Scope | str


F = TypeVar("F", bound=Callable[..., Any])


def _remembered(method: F) -> F:
    """Tools mostly reach the same code, so each answer is worked out once for all of them."""
    is_generator = inspect.isgeneratorfunction(method)

    @functools.wraps(method)
    def remembering(project: "Project", *args: Hashable) -> Any:
        if (key := (method, *args)) not in project.answers:
            answer = method(project, *args)
            project.answers[key] = [*answer] if is_generator else answer
        return project.answers[key]

    return cast(F, remembering)


class Project:
    """`packages` are the project's even if installed. Callers are sought in `files`."""

    def __init__(self, packages: Sequence[Path], files: Sequence[Path]) -> None:
        self.answers: dict[Hashable, Any] = {}
        self._packages, self._files = packages, files
        self._modules: dict[Path, Scope | None] = {}
        self._tops: dict[str, Path | None] = {}

    def owns(self, path: Path) -> bool:
        return not is_library(path) or any(map(path.is_relative_to, self._packages))

    def module(self, path: Path | None) -> Scope | None:
        if path and path not in self._modules:
            self._modules[path] = parse(path) if self.owns(path) else None
        return self._modules[path] if path else None

    @_remembered
    def find(self, node: ast.expr, scope: Scope) -> tuple[Found | None, list[str]]:
        """What a dotted name begins with, and the attributes that are left. None if it is none."""
        steps: list[str] = []
        while isinstance(node, ast.Attribute):
            steps, node = [node.attr, *steps], node.value
        if not isinstance(node, ast.Name):
            return None, []
        holder = scope.holder_of(node.id)
        if holder is scope and isinstance(scope.node, ast.ClassDef) and scope.parent:
            # `fee = fee` in a class reads the module's.
            outer = scope.parent.holder_of(node.id)
            holder = (
                outer if node.id in outer.bindings and isinstance(node.ctx, ast.Load) else scope
            )
        return self._onwards(self._named(holder, node.id, 0) or node.id, steps, 0)

    @_remembered
    def shown(self, node: ast.AST, scope: Scope) -> str:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node = copy.copy(node)
            node.decorator_list = self.decorators(node, scope)
        return ast.unparse(node)

    def decorators(self, node: ast.AST, scope: Scope) -> list[ast.expr]:
        """Without dryrun's own, which change nothing that production does."""
        every = getattr(node, "decorator_list", [])
        found = (self.find(getattr(each, "func", each), scope)[0] for each in every)
        names = (each.partition(".")[0] if isinstance(each, str) else "" for each in found)
        return [each for each, name in zip(every, names, strict=True) if name != "dryrun"]

    def dotted(self, name: str) -> tuple[Found, list[str]]:
        top, *steps = name.split(".")
        return self._onwards(self._top(top), steps, 0)

    def _onwards(self, found: Found, steps: list[str], hops: int) -> tuple[Found, list[str]]:
        while steps and isinstance(found, Scope):
            name, *steps = steps
            found = self._named(found, name, hops + 1) or self._below(found, name) or name
        return (".".join((found, *steps)), []) if isinstance(found, str) else (found, steps)

    def _named(self, scope: Scope, name: str, hops: int) -> Found | None:
        if hops > _MAX_HOPS:
            return None
        setting = [each for each in scope.bindings.get(name, ()) if not each.changes]
        if setting and all(each.alias for each in setting):
            found = {self.imported(each, hops + 1) for each in setting}
            is_changed = len(setting) < len(scope.bindings[name])
            if len(found) == 1 and not (isinstance(one := found.pop(), Symbol) and is_changed):
                return one
        if setting or name in scope.own_names:
            return Symbol(scope, name)
        for star in scope.bindings.get("*", ()):
            source = self._source_of(star, hops + 1)
            if isinstance(source, Scope) and (there := self._named(source, name, hops + 1)):
                return there
        return None

    def _top(self, name: str) -> Found:
        if name not in self._tops:
            self._tops[name] = None if name == "dryrun" else top_module(name)
        return self.module(self._tops[name]) or name

    @_remembered
    def _below(self, package: Scope, name: str) -> Scope | None:
        is_package = package.path.name == "__init__.py"
        return self.module(submodule(package.path.parent, name)) if is_package else None

    def _module_at(self, start: Found, names: list[str]) -> Found:
        for name in names:
            below = self._below(start, name) if isinstance(start, Scope) else f"{start}.{name}"
            start = below or name
        return start

    def _source_of(self, binding: Binding, hops: int) -> Found:
        """The module after `from`."""
        node = binding.node
        assert isinstance(node, ast.ImportFrom)
        names = node.module.split(".") if node.module else []
        if not node.level:
            return self._module_at(self._top(names[0]), names[1:])
        folder = binding.scope.path.parents[node.level - 1]
        return self._module_at(self.module(submodule(folder, "")) or ".", names)

    def imported(self, binding: Binding, hops: int = 0) -> Found:
        alias = binding.alias
        assert alias is not None
        if isinstance(binding.node, ast.Import):
            top, *names = alias.name.split(".")
            return self._module_at(self._top(top), names if alias.asname else [])
        source = self._source_of(binding, hops)
        if source is binding.scope:  # `from . import name`, in the package itself
            return self._below(binding.scope, alias.name) or alias.name
        return self._onwards(source, [alias.name], hops)[0]

    # Classes.

    def class_named(self, node: ast.expr, scope: Scope) -> Scope | None:
        found, steps = self.find(node.value if isinstance(node, ast.Subscript) else node, scope)
        if isinstance(found, Symbol) and not steps:
            for each in found.bindings:
                if isinstance(each.node, ast.ClassDef):
                    return each.scope.inner[each.node]
        return None

    def class_made(self, symbol: Symbol) -> Scope | None:
        """The project's class of which the name holds an instance."""
        for each in symbol.bindings:
            if (
                isinstance(value := getattr(each.node, "value", None), ast.Call)
                and not each.changes
            ):
                return self.class_named(value.func, each.scope)
        return None

    @_remembered
    def bases(self, cls: Scope) -> list[Scope]:
        """Those that are the project's, the nearest first."""
        found = [cls]
        for each in found:
            for node in getattr(each.node, "bases", ()):
                base = self.class_named(node, each.parent or each)
                found += [base] if base and base not in found else []
        return found[1:]

    @_remembered
    def has_library_base(self, cls: Scope) -> bool:
        return any(
            last_name(chain_of(node)[0] if isinstance(node, ast.Subscript) else node)
            not in _PLAIN_BASES
            and not self.class_named(node, each.parent or each)
            for each in (cls, *self.bases(cls))
            for node in getattr(each.node, "bases", ())
        )

    @_remembered
    def has_member(self, cls: Scope, name: str) -> bool:
        """Whether the project's own code gives the class that attribute."""
        family = cls, *self.bases(cls)
        return any(name in each.bindings for each in family) or any(
            isinstance(node, ast.Attribute)
            and node.attr == name
            and isinstance(node.ctx, ast.Store)
            for each in family
            for node in ast.walk(each.node)
        )

    def _constructor(self, cls: Scope) -> Scope | None:
        found = (each.bindings.get("__init__") for each in (cls, *self.bases(cls)))
        return next((each[-1].scope.inner.get(each[-1].node) for each in found if each), None)

    def fields_set_by(self, statement: ast.stmt) -> list[str] | None:
        """The `x` of `self.x = ...` or `self.x.add(...)`, and None for any other statement."""
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            targets = [getattr(statement.value.func, "value", None)]
        else:
            targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        chains = (chain_of(each) for each in targets if each)
        names = [steps[0] for root, steps in chains if last_name(root) == "self" and steps]
        return names if len(names) == len(targets) else None

    @_remembered
    def fields_set_later(self, cls: Scope) -> Iterator[tuple[Scope, ast.Assign, list[str]]]:
        """Such as `self.bank = Bank(fee=3)` in a method `connect`."""
        for method in (each for each in cls.inner.values() if each.name != "__init__"):
            for node in method.nodes:
                fields = isinstance(node, ast.Assign) and self.fields_set_by(node)
                if (
                    fields
                    and isinstance(node, ast.Assign)
                    and _is_constant(node.value, method, set())
                ):
                    yield method, node, fields

    @_remembered
    def fields_set_from(self, cls: Scope, parameter: str) -> list[str] | None:
        """The attributes that an argument of the class ends in. None if it may do more."""
        if (constructor := self._constructor(cls)) is None:
            is_field = any(parameter in each.bindings for each in (cls, *self.bases(cls)))
            return [parameter] if is_field else None
        if parameter not in constructor.parameters or not isinstance(constructor.node.body, list):
            return None
        fields = []
        for statement in constructor.node.body:
            if any(getattr(each, "id", None) == parameter for each in ast.walk(statement)):
                if (names := self.fields_set_by(statement)) is None:
                    return None
                fields += names
        return fields

    @_remembered
    def classes_with(self, method: str) -> Iterator[Scope]:
        for module in self._mentioning(f"def {method}"):
            for each in module.family():
                is_class = isinstance(each.node, ast.ClassDef)
                if is_class and method in each.bindings and not self.has_library_base(each):
                    yield each

    # Callers.

    @_remembered
    def _mentioning(self, text: str) -> Iterator[Scope]:
        files = (each for each in self._files if text.encode() in (text_of(each) or b""))
        return filter(None, map(self.module, files))

    def named_arguments(self, call: ast.Call, called: Scope) -> Iterator[tuple[str, ast.expr]]:
        """With an empty name where the source does not tell it."""
        if isinstance(called.node, ast.ClassDef):
            constructor = self._constructor(called)
            names = constructor.parameters[1:] if constructor else []
        else:
            is_method = called.parent and isinstance(called.parent.node, ast.ClassDef)
            names = called.parameters[bool(is_method) :]
        for index, value in enumerate(call.args):
            names = [] if isinstance(value, ast.Starred) else names
            yield names[index] if index < len(names) else "", value
        yield from ((each.arg or "", each.value) for each in call.keywords)

    @_remembered
    def constant_arguments(self, called: Scope) -> Iterator[tuple[Scope, str, ast.expr]]:
        """What the project passes to a function or class, other than a request's own values."""
        if not called.name:
            return
        for module in dict.fromkeys([called.module, *self._mentioning(called.name)]):
            for scope in module.family():
                for call in (each for each in scope.nodes if isinstance(each, ast.Call)):
                    if last_name(call) == "partial" and call.args:
                        call = ast.Call(call.args[0], call.args[1:], call.keywords)
                    if last_name(call) == called.name:
                        for name, value in self.named_arguments(call, called):
                            if _is_constant(value, scope, set()):
                                yield scope, name, value

    @_remembered
    def registered_with(self, symbol: Symbol) -> Iterator[Binding]:
        """The definitions that a decorator adds to it, as `@pay.register(Card)` does."""
        for bindings in symbol.scope.bindings.values():
            for each in bindings:
                heads = (getattr(d, "func", d) for d in getattr(each.node, "decorator_list", ()))
                for root, steps in map(chain_of, heads):
                    is_variant = last_name(root) == symbol.name and steps == ["register"]
                    if is_variant or (not steps and self._fills(root, each.scope, symbol)):
                        yield each

    @_remembered
    def _fills(self, decorator: ast.expr, scope: Scope, table: Symbol) -> bool:
        """Whether it is a function that puts what it decorates into that table."""
        found = self.find(decorator, scope)[0]
        for binding in found.bindings if isinstance(found, Symbol) else ():
            for node in ast.walk(binding.node) if isinstance(binding.node, ast.FunctionDef) else ():
                is_set = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
                if is_set and last_name(getattr(node, "value", None)) == table.name:
                    return True
        return False


def _is_constant(value: ast.AST, scope: Scope, seen: set[Symbol]) -> bool:
    """Whether it is made of literals and a module's names, and of no function's parameter."""
    for node in ast.walk(value):
        if isinstance(node, ast.Name) and (holder := scope.holder_of(node.id)).parent:
            if node.id in holder.parameters:
                return False
            if (symbol := Symbol(holder, node.id)) not in seen:
                seen.add(symbol)
                if not all(_is_constant(each.node, each.scope, seen) for each in symbol.bindings):
                    return False
    return True
