"""The fingerprint of each function that a replay stands in for.

A request pays for no more than a look-up. The work is done when the process starts, and for a
tool that comes later, once, on a thread.
"""

import ast
import contextlib
import functools
import hashlib
import inspect
import os
import re
import sys
import threading
import types
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dryrun.runtime._process import process
from shadow_core.run import Run

if TYPE_CHECKING:
    from dryrun.runtime._project import Project
    from dryrun.runtime._reach import Reach

_MAX_DEPTH = 8  # of wrappers around a function
_MAX_BODIES = 20  # under one name
_MAX_SOURCE = 200_000
_USES_DRYRUN = re.compile(rb"(?m)^(?:from|import) dryrun\b")


class _Root(NamedTuple):
    """A function or class that a tool consists of. It holds none of a request's objects."""

    file: str
    code: types.CodeType | None = None
    name: str = ""  # of a class, or with no file the dotted name of a function
    given: frozenset[str] = frozenset()  # its closure's variables that are roots themselves
    bound: frozenset[str] = frozenset()  # its parameters that a partial sets


class ToolCode:
    def __init__(self) -> None:
        # By tool; several bodies under one name have a space between them. Runs share this dict,
        # so it is replaced and never changed.
        self.fingerprints: dict[str, str] = {}
        self.sources: dict[str, str] = {}  # by fingerprint
        self._noted: dict[str, set[Hashable]] = {}
        self._pending: list[tuple[str, tuple[_Root, ...]]] = []
        self._known: dict[Hashable, str] = {}
        self._packages: list[Path] = []
        self._files: list[Path] | None = None
        self._has_started = False
        self._after_fork()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._is_working = False

    def note(self, name: str, body: Any) -> None:
        """`body` is a function, an object or a class, or the dotted name of one."""
        try:
            key, noted = _identity(body), self._noted.get(name, ())
            if body is None or key in noted or len(noted) >= _MAX_BODIES:
                return
            is_full = self._has_started and len(self._noted) >= process.settings.limits.max_tools
            if is_full and not noted:
                return  # the verdict then names it as out of sight
            self._noted.setdefault(name, set()).add(key)
            roots = tuple(dict.fromkeys(_roots(body, 0, frozenset())))
            self._pending.append((name, roots))
        except Exception:
            process.fault("fingerprint")

    def start(self, entry_module: str, *, in_request: bool = False) -> None:
        """Read the source now, while it is still what this process runs."""
        from dryrun.runtime._source import loaded_files

        with self._lock, process.guard("fingerprint"):
            if entry := dict(loaded_files()).get(entry_module):
                self._adopt(entry)
            self._files = None
            self._project()
            process_name()  # before a server forks, so that its workers go by one name
            self._has_started = True
        if not in_request:
            self.settle()

    def _adopt(self, path: Path) -> None:
        """An installed package that uses dryrun is the project's too."""
        from dryrun.runtime._source import package_of, text_of

        package = package_of(path)
        if package.name != "dryrun" and package not in self._packages:
            self._packages += [package] if _USES_DRYRUN.search(text_of(path) or b"") else []

    def _work(self) -> None:
        self.settle()
        self._is_working = False

    def current(self) -> dict[str, str] | None:
        """A live process does not wait for those that are still being worked out."""
        if not self._has_started:
            return None
        if self._pending and process.shadow:
            self.settle()
        elif self._pending and not self._is_working:
            self._is_working = True
            with process.guard("fingerprint"):
                threading.Thread(target=self._work, name="dryrun-code", daemon=True).start()
        return self.fingerprints

    def sign(self, run: Run) -> None:
        """Say which code, and which process, made the run."""
        if self._has_started:
            run.code, run.process = self.current(), process_name()

    def settle(self) -> None:
        with self._lock:
            project = None
            found: dict[str, str] = {}
            count = len(self._pending)
            for name, roots in self._pending[:count]:
                if roots not in self._known:
                    try:
                        project = project or self._project()
                        self._known[roots] = self._fingerprint(project, roots)
                    except Exception:
                        process.fault("fingerprint")
                        # Equal to no other process's, so the tool counts as changed.
                        self._known[roots] = os.urandom(6).hex()
                if digest := self._known[roots]:
                    before = found.get(name) or self.fingerprints.get(name, "")
                    found[name] = " ".join(sorted({*before.split(), digest}))
            self.fingerprints = self.fingerprints | found
            del self._pending[:count]

    def _project(self) -> "Project":
        """Made anew each time, so that no syntax tree stays in memory."""
        from dryrun.runtime._project import Project
        from dryrun.runtime._source import loaded_files, real_path, text_of

        for _, roots in self._pending[:]:
            if roots and "-packages" in roots[0].file:
                self._adopt(real_path(roots[0].file))
        if self._files is None:
            owns = Project(self._packages, []).owns
            loaded = sorted({path for _, path in loaded_files() if owns(path)})
            self._files = [path for path in loaded if text_of(path)]
        return Project(self._packages, self._files)

    def _fingerprint(self, project: "Project", roots: tuple[_Root, ...]) -> str:
        """Empty if none of it is the project's code."""
        from dryrun.runtime._reach import Reach
        from dryrun.runtime._source import real_path

        reach, compiled = Reach(project), []
        own = [root for root in roots if not root.file or project.owns(real_path(root.file))]
        by_library = not any(root.code for root in own)
        for root in own:
            if not _add(reach, project, root, by_library) and root.code:
                compiled.append(_bytecode(root.code))
        digest, source = reach.result()
        if compiled:
            digest = hashlib.sha256(ascii([digest, compiled]).encode()).hexdigest()[:12]
        elif not source:
            return ""
        if source:
            self.sources = self.sources | {digest: source[:_MAX_SOURCE]}
        return digest


def _add(reach: "Reach", project: "Project", root: _Root, by_library: bool) -> bool:
    """False if its source is not at hand. `by_library`: a library picks the method that runs."""
    from dryrun.runtime._project import Symbol
    from dryrun.runtime._source import real_path

    if not root.file:
        found = project.dotted(root.name)[0]
        bindings = found.bindings if isinstance(found, Symbol) else []
        scopes = [each.scope.inner[each.node] for each in bindings if each.node in each.scope.inner]
    elif module := project.module(real_path(root.file)):
        scopes = [each for each in module.family() if _is_source_of(each.node, root)]
    else:
        scopes = []
    for scope in scopes:
        if isinstance(scope.node, ast.ClassDef):
            reach.add_class(scope, every_method=by_library)
        else:
            reach.add_function(scope, root.given, root.bound)
    return bool(scopes)


def _is_source_of(node: Any, root: _Root) -> bool:
    if isinstance(node, ast.ClassDef | ast.Module) or root.code is None:
        return root.code is None and isinstance(node, ast.ClassDef) and node.name == root.name
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    is_named = getattr(node, "name", "<lambda>") == root.code.co_name
    return is_named and first == root.code.co_firstlineno


def _bytecode(value: Any) -> Any:
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, [*map(_bytecode, value.co_consts)]
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else value


def _identity(body: Any) -> Hashable:
    """The same for a tool that is defined anew in each request."""
    owner: type | None = None
    for _ in range(_MAX_DEPTH):
        if isinstance(body, types.MethodType):
            owner, body = _class_of(body.__self__), body.__func__
        elif isinstance(body, functools.partial):
            body = body.func
        elif isinstance(body, types.FunctionType) and "__wrapped__" in vars(body):
            body = vars(body)["__wrapped__"]
        else:
            break
    if isinstance(body, types.FunctionType):
        return body.__code__, body.__code__.co_filename, owner and owner.__qualname__
    cls = _class_of(body)
    return body if isinstance(body, str) else (cls.__module__, cls.__qualname__)


def _roots(body: Any, depth: int, bound: frozenset[str]) -> Iterator[_Root]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(body, str):
        yield _Root("", name=body)
    elif isinstance(body, types.MethodType):
        yield from _roots(body.__func__, depth + 1, bound)
        yield from _class_roots(body.__self__)
    elif isinstance(body, functools.partial):
        names = [*body.keywords]
        with contextlib.suppress(TypeError, ValueError):
            names += [*inspect.signature(body.func).parameters][: len(body.args)]
        yield from _roots(body.func, depth + 1, bound | {*names})
        for each in filter(_is_function, (*body.args, *body.keywords.values())):
            yield from _roots(each, depth + 1, frozenset())
    elif isinstance(body, types.FunctionType):
        yield from _function_roots(body, depth, bound)
    elif (inner := inspect.getattr_static(body, "__wrapped__", None)) and _is_function(inner):
        yield from _roots(inner, depth + 1, bound)
    else:
        yield from _class_roots(body)
        if "__call__" in dir(type(body)) and not isinstance(body, type):
            yield from filter(lambda root: root.code, _roots(type(body).__call__, depth + 1, bound))


def _function_roots(function: Any, depth: int, bound: frozenset[str]) -> Iterator[_Root]:
    code, inner = function.__code__, vars(function).get("__wrapped__")
    cells = {}
    # dryrun's wrappers hold what simulates the tool as well.
    if not function.__globals__.get("__name__", "").startswith("dryrun."):
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not set yet
                if _is_function(cell.cell_contents) and cell.cell_contents is not function:
                    cells[name] = cell.cell_contents
    if inner is not None:
        yield from _roots(inner, depth + 1, bound)
    if not code.co_filename.startswith("<frozen"):
        yield _Root(code.co_filename, code, "", frozenset(cells), bound)
    for each in cells.values():
        if each is not inner:
            yield from _roots(each, depth + 3, frozenset())


def _class_roots(owner: Any) -> Iterator[_Root]:
    for cls in _class_of(owner).__mro__[:-1]:
        if file := getattr(sys.modules.get(cls.__module__), "__file__", None):
            yield _Root(file, name=cls.__name__)


def _class_of(value: Any) -> type:
    return value if isinstance(value, type) else type(value)


def _is_function(value: Any) -> bool:
    return type(value) in (types.FunctionType, types.MethodType, functools.partial)


tool_code = ToolCode()


@functools.cache
def process_name() -> str:
    """Tells processes apart. Those that were started with one environment begin alike."""
    environment = hashlib.sha256(ascii(sorted(os.environ.items())).encode()).hexdigest()[:6]
    return f"{environment}-{os.urandom(4).hex()}"
