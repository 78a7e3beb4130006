"""The project's source as syntax trees, and the statements that give each name its value.

Nothing here imports or runs the agent's code.
"""

import ast
import contextlib
import functools
import importlib.util
import os
import sys
import sysconfig
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dryrun.runtime._tidy_source import tidy

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Definition = Function | ast.ClassDef

_OURS = (
    "diffing",
    "dryrun",
    "gateway",
    "shadow_core",
    "shadow_store",
    "dryrun_pytest",
    "shadow_worker",
    "shadowlane",
)
_BLOCKS = (ast.If, ast.Try, ast.TryStar, ast.With, ast.AsyncWith, ast.For, ast.While, ast.Match)

_texts: dict[Path, bytes | None] = {}


def text_of(path: Path) -> bytes | None:
    """As it was when first read, since a checkout may be edited under a running process."""
    if path not in _texts:
        try:
            _texts[path] = path.read_bytes() if path.suffix == ".py" else None
        except OSError:
            _texts[path] = None
    return _texts[path]


@functools.cache
def real_path(file: str) -> Path:
    return Path(os.path.realpath(file))


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "scripts")]
    folders += [str(Path(__file__).parents[2] / name) for name in _OURS]
    return tuple(f"{real_path(folder)}{os.sep}" for folder in folders)


def is_library(path: Path) -> bool:
    text = f"{path}{os.sep}"
    return text.startswith(_library_folders()) or f"-packages{os.sep}" in text


def package_of(path: Path) -> Path:
    """The outermost package that a file lies in, or else the file."""
    while (path.parent / "__init__.py").is_file() and path.parent != path:
        path = path.parent
    return path


def loaded_files() -> Iterator[tuple[str, Path]]:
    """Each imported module's name and file."""
    for name, module in list(sys.modules.items()):
        # Not getattr, which would wake a lazily loaded module.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str):
            is_installed = f"-packages{os.sep}" in file and os.pardir not in file
            yield name, Path(file) if is_installed else real_path(file)


def submodule(folder: Path, name: str) -> Path | None:
    """A file, or the folder of a package that has no `__init__.py`."""
    places = folder / name / "__init__.py", folder / f"{name}.py", folder / name
    return next((place for place in places if place.exists()), None)


def top_module(name: str) -> Path | None:
    if name in sys.stdlib_module_names:
        return None
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            place = spec.origin or next(iter(spec.submodule_search_locations or ()), None)
            return real_path(place) if place else None
    return None


@dataclass(eq=False)
class Binding:
    """A statement that sets a name, or changes the object in it."""

    node: ast.stmt
    scope: "Scope"  # in which the statement's own names are looked up
    conditions: tuple[ast.expr, ...] = ()  # of the blocks around it
    changes: bool = False
    alias: ast.alias | None = None  # of an import
    at_start: bool = False  # it changes a module's object from a function such as a lifespan


@dataclass(eq=False)
class Scope:
    """A module, class or function."""

    node: ast.Module | Definition
    path: Path
    parent: "Scope | None" = None
    bindings: dict[str, list[Binding]] = field(default_factory=lambda: defaultdict(list))
    inner: dict[ast.AST, "Scope"] = field(default_factory=dict)
    own_names: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "")

    @property
    def parameters(self) -> list[str]:
        if not isinstance(self.node, Function):
            return []
        given = self.node.args
        every = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
        return [each.arg for each in every if each]

    @property
    def module(self) -> "Scope":
        return self.parent.module if self.parent else self

    def holder_of(self, name: str) -> "Scope":
        """Where Python would find the name. A method does not see its class's names."""
        scope = self
        while scope.parent and name not in scope.own_names:
            scope = scope.parent
            while scope.parent and isinstance(scope.node, ast.ClassDef):
                scope = scope.parent
        return scope

    def family(self) -> Iterator["Scope"]:
        yield self
        for each in self.inner.values():
            yield from each.family()

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        """Those of its own body, without what is inside other scopes."""
        body = self.node.body
        pending: list[ast.AST] = [*reversed(body)] if isinstance(body, list) else [body]
        found = []
        while pending:
            found.append(node := pending.pop())
            inside = [*ast.iter_child_nodes(node)]
            if isinstance(node, Definition):
                own = node.body if isinstance(node.body, list) else [node.body]
                inside = [each for each in inside if each not in own]
            pending += reversed(inside)
        return found


def parse(path: Path) -> Scope | None:
    """None if the source is not at hand."""
    if path.is_dir():
        return Scope(ast.Module([], []), path / "__init__.py")
    if (text := text_of(path)) is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # such as of an escape: given at import
            tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return None
    return _indexed(Scope(tidy(tree), path))


def _indexed(scope: Scope) -> Scope:
    shared: set[str] = set()
    definitions = []
    scope.own_names.update(scope.parameters)
    for node in scope.nodes:
        if isinstance(node, ast.Global | ast.Nonlocal):
            shared.update(node.names)
        elif isinstance(node, Definition):
            definitions.append(node)
        scope.own_names.update(_names_set_by(node))
    scope.own_names -= shared
    if isinstance(scope.node.body, list):
        _bind(scope, scope.node.body, ())
    for node in definitions:
        scope.inner[node] = _indexed(Scope(node, scope.path, scope))
    return scope


def _names_set_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.alias):
        return [node.asname or node.name.partition(".")[0]]
    is_named = isinstance(node, Definition | ast.ExceptHandler | ast.MatchAs | ast.MatchStar)
    return [name] if is_named and (name := getattr(node, "name", None)) else []


def _bind(scope: Scope, body: list[ast.stmt], conditions: tuple[ast.expr, ...]) -> None:
    for node in body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                (name,) = _names_set_by(alias)
                scope.bindings[name].append(Binding(node, scope, conditions, alias=alias))
        elif isinstance(node, Definition):
            scope.bindings[node.name].append(Binding(node, scope, conditions))
        elif isinstance(node, (*_BLOCKS, ast.AsyncFor)):
            _bind_block(scope, node, conditions)
        else:
            _bind_statement(scope, node, conditions)


def _bind_block(scope: Scope, node: ast.stmt, conditions: tuple[ast.expr, ...]) -> None:
    heads = [(each.optional_vars, each.context_expr) for each in getattr(node, "items", ())]
    heads += [(node.target, node.iter)] if isinstance(node, ast.For | ast.AsyncFor) else []
    for target, value in heads:
        if target:
            _bind_statement(scope, ast.Assign([target], value, lineno=0), conditions)
    if test := getattr(node, "test", None) or getattr(node, "subject", None):
        conditions = (*conditions, test)
    for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        for name in ("body", "orelse", "finalbody"):
            _bind(scope, getattr(part, name, []), conditions)


def _bind_statement(scope: Scope, node: ast.stmt, conditions: tuple[ast.expr, ...]) -> None:
    names = dict.fromkeys(name for each in ast.walk(node) for name in _names_set_by(each))
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = dict.fromkeys(n for t in targets for e in ast.walk(t) for n in _names_set_by(e))
        changed = [each for each in targets if isinstance(each, ast.Attribute | ast.Subscript)]
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        changed = [node.value.func] if isinstance(node.value.func, ast.Attribute) else []
    else:
        changed = []
    for name in names:
        scope.holder_of(name).bindings[name].append(Binding(node, scope, conditions))
    # A function that is given nothing, or only the app, serves no request.
    is_setup = isinstance(scope.node, Function) and {*scope.parameters} <= {"app", "_app", "_"}
    for root, steps in map(chain_of, changed):
        if not isinstance(root, ast.Name):
            continue
        holder = scope.holder_of(root.id)
        is_shared = holder is scope.module or root.id in scope.parameters
        at_start = is_setup and is_shared and isinstance(node, ast.Assign) and all(steps)
        binding = Binding(node, scope, conditions, changes=True, at_start=at_start)
        if holder is scope:
            scope.bindings[root.id].append(binding)
        if at_start:
            scope.module.bindings[root.id].append(binding)


def chain_of(node: ast.expr) -> tuple[ast.expr, list[str]]:
    """`a.b["c"]` is `a`, with the steps `b` and `c`. A step that is computed is empty."""
    steps = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        key = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", "")
        steps.append(key if isinstance(key, str) else "")
        node = node.value
    return node, steps[::-1]


def last_name(node: ast.AST | None) -> str:
    """`c` of `a.b.c`, and of `a.b.c(...)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))
