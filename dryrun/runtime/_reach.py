"""The project code and constants that a function reaches, and their fingerprint.

It goes by the source alone. `URL = os.environ["URL"]` counts as that statement, whatever it gave.
A name of the project's counts as the order in which it was reached, so it may be renamed or moved.
"""

import ast
import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from dryrun.runtime._project import Project, Symbol
from dryrun.runtime._source import Binding, Definition, Function, Scope, chain_of, last_name

_WHOLE = ""  # in place of the attribute or key by which a value is used
_SEE_ALL_FIELDS = {"model_dump", "model_dump_json", "dict", "_asdict", "__dict__", "vars", "asdict"}
_BUILTIN_METHODS = {*dir(dict), *dir(list), *dir(str), *dir(set)}
_UNWRITTEN = ("ctx", "type_comment")


@dataclass(frozen=True, slots=True)
class _Place:
    """Where the node that is being read stands."""

    scope: Scope
    top: ast.AST  # the piece that it is part of
    local: dict[Hashable, int]  # the piece's own variables, numbered
    in_annotation: bool = False


class Reach:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._digest = hashlib.sha256()
        self._texts: dict[str, None] = {}
        self._pending: deque[Callable[[], None]] = deque()
        self._done: set[Hashable] = set()
        self._numbers: dict[Hashable, int] = {}
        self._attributes: set[str] = set()
        self._waiting: dict[str, list[Callable[[], None]]] = defaultdict(list)
        self._takes_any_attribute = False
        self._classes: list[Scope] = []
        self._loose_calls: dict[str, None] = {}  # methods of objects that it is handed
        self._given: set[tuple[Scope, str]] = set()

    def add_function(self, function: Scope, given: frozenset[str], bound: frozenset[str]) -> None:
        """`given` are variables of its closure that hold functions; a partial sets `bound`."""
        self._given |= {(function.holder_of(name), name) for name in given}
        outer = function.parent
        assert outer is not None
        if isinstance(outer.node, ast.ClassDef):
            self.add_class(outer)
            self.use_attribute(function.name)
        else:
            self._later(function.node, lambda: self._piece("tool", function.node, outer))
        for name in sorted(bound):
            self._arguments(function, name)

    def add_class(self, cls: Scope, every_method: bool = False) -> None:
        """That of an object which is the tool, so what it was made with counts too."""
        self._class(cls, whole=False)
        for each in (cls, *self._project.bases(cls)):
            for method in each.inner.values() if every_method else ():
                self.use_attribute(method.name)
            self._later((each, "made"), lambda each=each: self._made_anywhere(each, cls))  # type: ignore[misc]

    def use_attribute(self, name: str) -> None:
        if name not in self._attributes:
            self._attributes.add(name)
            self._pending += self._waiting.pop(name, ())

    def result(self) -> tuple[str, str]:
        """The fingerprint, and the text for a diff."""
        self._drain()
        while self._loose_calls:
            self._follow_loose_call(self._loose_calls.popitem()[0])
            self._drain()
        return self._digest.hexdigest()[:12], "\n".join(self._texts)

    def _drain(self) -> None:
        while self._pending:
            self._pending.popleft()()

    def _later(self, key: Hashable, step: Callable[[], None]) -> None:
        if key not in self._done:
            self._done.add(key)
            self._pending.append(step)

    def _when(self, attributes: list[str] | None, key: Hashable, step: Callable[[], None]) -> None:
        """Take the step once any of these attributes is used, or with None at once."""
        if attributes is None or self._takes_any_attribute or self._attributes & {*attributes}:
            self._later(key, step)
        else:
            for name in attributes:
                self._waiting[name].append(lambda: self._later(key, step))

    def _use_any_attribute(self) -> None:
        self._takes_any_attribute = True
        for name in list(self._waiting):
            self.use_attribute(name)

    def _number(self, key: Hashable) -> str:
        return f"@{self._numbers.setdefault(key, len(self._numbers))}"

    def _piece(self, label: str, node: ast.AST, scope: Scope, shown: str = "{}") -> None:
        written = self._written(node, _Place(scope, node, {}))
        self._digest.update(f"{label}={written}\n".encode(errors="backslashreplace"))
        self._texts[shown.replace("{}", self._project.shown(node, scope))] = None

    # Reading a piece: its canonical form, and all that it names.

    def _written(self, node: object, at: _Place) -> str:
        """Not `ast.dump`, whose form changes with Python's version."""
        if isinstance(node, list):
            return f"[{','.join(filter(None, (self._written(each, at) for each in node)))}]"
        if isinstance(node, ast.Constant):
            if at.in_annotation and isinstance(node.value, str) and node.value.isidentifier():
                return self._reference(ast.Name(node.value, ast.Load()), _WHOLE, at)
            return f"{node.value!a}{node.kind if node.kind != 'u' else None}"
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Global):
            return ""
        if isinstance(node, ast.Name | ast.Attribute):
            return self._reference(node, _WHOLE, at)
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name | ast.Attribute):
            key = chain_of(node)[1][-1] if isinstance(node.slice, ast.Constant) else _WHOLE
            return f"{self._reference(node.value, key, at)}[{self._written(node.slice, at)}]"
        if isinstance(node, ast.Call):
            return self._call(node, at)
        if isinstance(node, Definition):
            return self._definition(node, at)
        if not isinstance(node, ast.AST):
            return ascii(node)
        return f"{type(node).__name__}({self._fields(node, at)})"

    def _fields(self, node: ast.AST, at: _Place, *left_out: str) -> str:
        written = []
        for name, value in ast.iter_fields(node):
            if value not in (None, []) and name not in (*_UNWRITTEN, *left_out):
                is_type = name in ("annotation", "returns")
                place = _Place(at.scope, at.top, at.local, True) if is_type else at
                written.append(f"{name}:{self._written(value, place)}")
        return ",".join(written)

    def _definition(self, node: Definition, at: _Place) -> str:
        decorators = []
        for each in self._project.decorators(node, at.scope):
            head = getattr(each, "func", each)
            found, steps = self._project.find(head, at.scope)
            # `@agent.tool` hands the function to an agent, whose prompt is no part of the tool.
            if steps and isinstance(found, Symbol) and not self._project.class_made(found):
                rest = self._fields(each, at, "func") if head is not each else ""
                decorators.append(f"{steps}({rest})")
            else:
                decorators.append(self._written(each, at))
        head = self._fields(node, at, "name", "body", "decorator_list")
        name = "" if node is at.top else getattr(node, "name", "")
        inside = _Place(at.scope.inner.get(node, at.scope), at.top, at.local)
        return (
            f"{type(node).__name__}({name},{decorators},{head},{self._written(node.body, inside)})"
        )

    def _call(self, node: ast.Call, at: _Place) -> str:
        name, function = last_name(node), node.func
        first, second, *_ = (*(getattr(each, "value", None) for each in node.args), None, None)
        if name in _SEE_ALL_FIELDS and (name != "dict" or isinstance(function, ast.Attribute)):
            self._use_any_attribute()
        elif name == "getattr":
            self.use_attribute(second) if isinstance(second, str) else self._use_any_attribute()
        if name == "import_module" and isinstance(first, str):
            self._use(self._project.dotted(first)[0], _WHOLE)
        if isinstance(function, ast.Attribute) and name == "get" and isinstance(first, str):
            self.use_attribute(name)
            called = f"{self._reference(function.value, first, at)}.get"
        else:
            # `Settings()` makes nothing but defaults, of which only those that are used count.
            called = self._reference(function, _WHOLE if node.args or node.keywords else "()", at)
        if isinstance(function, ast.Attribute) and name not in _BUILTIN_METHODS:
            root, steps = chain_of(function)
            if isinstance(root, ast.Name) and root.id not in ("self", "cls"):
                is_handed = root.id in at.scope.holder_of(root.id).parameters
                if (is_handed or "state" in steps) and (name, "loose") not in self._done:
                    self._done.add((name, "loose"))
                    self._loose_calls[name] = None
        return f"{called}({self._fields(node, at, 'func')})"

    def _reference(self, node: ast.expr, use: str, at: _Place) -> str:
        found, steps = self._project.find(node, at.scope)
        if found is None:
            if not isinstance(node, ast.Attribute):
                return self._written(node, at)
            self.use_attribute(node.attr)
            return f"{self._written(node.value, at)}.{node.attr}"
        if isinstance(found, str):
            self._library_settings(node, at.scope)
            return found
        for step in steps:
            self.use_attribute(step)
        if isinstance(found, Symbol) and _is_inside(found.scope, at.top):
            defined = (each.name for each in found.scope.inner.values())
            is_named = found.name in (*found.scope.parameters, *defined)
            name = found.name if is_named else f"${at.local.setdefault(found, len(at.local))}"
        else:
            name = self._number(found)
            self._use(found, steps[0] if steps else "()" if at.in_annotation else use)
        return ".".join((name, *steps))

    # What a name stands for.

    def _use(self, found: Symbol | Scope | str | None, use: str) -> None:
        if isinstance(found, Scope):  # a module, of which anything may be used
            for name in found.bindings:
                self._use(Symbol(found, name), _WHOLE)
        elif isinstance(found, Symbol):
            self._later((found, use), lambda: self._symbol(found, use))

    def _library_settings(self, node: ast.expr, scope: Scope) -> None:
        """Such as `stripe.api_version = ...`, beside the import."""
        name = last_name(chain_of(node)[0])
        for each in scope.module.bindings.get(name, ()):
            if each.changes and isinstance(each.node, ast.Assign):
                self._statement("set", each)

    def _symbol(self, symbol: Symbol, use: str) -> None:
        scope, name, label = symbol.scope, symbol.name, self._number(symbol)
        if name in scope.parameters:
            self._parameter(scope, name)
            if name == "self":  # what is set on it counts as the class's
                return
        for binding in symbol.bindings:
            node = binding.node
            for condition in binding.conditions:
                if "__name__" not in ast.unparse(condition):
                    self._part(f"{label} if", condition, binding.scope, "if {}:")
            if binding.alias:
                found = self._project.imported(binding)
                self._digest.update(f"{label} {found if isinstance(found, str) else ''}".encode())
                self._use(found, use)
            elif isinstance(node, ast.ClassDef):
                cls = binding.scope.inner[node]
                self._numbers.setdefault(cls, self._numbers[symbol])
                self._class(cls, whole=use != "()" and not self._project.has_member(cls, use))
            elif binding.changes:
                self._change(label, binding, use)
            elif not self._narrowed(label, symbol, binding, use):
                self._statement(label, binding)
        for each in self._project.registered_with(symbol):
            self._part(label, each.node, each.scope)

    def _statement(self, label: str, binding: Binding) -> None:
        self._part(label, binding.node, binding.scope)

    def _part(self, label: str, node: ast.AST, scope: Scope, shown: str = "{}") -> None:
        self._later(node, lambda: self._piece(label, node, scope, shown))

    def _change(self, label: str, binding: Binding, use: str) -> None:
        """A statement such as `FEES["eu"] = 3`. One that sets another key is not reached."""
        node = binding.node
        if binding.at_start and isinstance(node, ast.Assign):
            if isinstance(target := node.targets[0], ast.Attribute):  # `app.state.rate = 3`
                self._when([target.attr], node, lambda: self._piece(label, node, binding.scope))
            elif chain_of(target)[1][:1] == [use]:  # its other keys may hold the agent
                self._statement(label, binding)
            return
        if isinstance(node, ast.Assign):
            key = chain_of(node.targets[0])[1][:1]
            if use not in (_WHOLE, "()", *_BUILTIN_METHODS) and key and key[0] not in ("", use):
                is_key = isinstance(node.targets[0], ast.Subscript)
                if is_key or self._project.class_made(Symbol(binding.scope, _root_of(node))):
                    self._when(key, node, lambda: self._piece(label, node, binding.scope))
                    return
        elif use in ("state", "config") and isinstance(node, ast.Expr):
            called = chain_of(getattr(node.value, "func", node.value))[1]
            if called[:1] != [use]:  # `app.include_router(...)` is nothing to `app.state.db`
                return
        self._statement(label, binding)

    def _narrowed(self, label: str, symbol: Symbol, binding: Binding, use: str) -> bool:
        """Take only the part of a table or an object that is used. It may hold the prompt too."""
        node, scope = binding.node, binding.scope
        if use in (_WHOLE, "()") or not isinstance(node, ast.Assign | ast.AnnAssign):
            return False
        value = node.value
        if isinstance(value, ast.Dict) and use not in _BUILTIN_METHODS:
            pairs = [*zip(value.keys, value.values, strict=True)]
            items = [item for key, item in pairs if getattr(key, "value", None) == use]
            if items and all(isinstance(key, ast.Constant) for key, _ in pairs):
                for item in items:
                    self._part(f"{label}[{use}]", item, scope, f"{symbol.name}[{use!r}] = {{}}")
                return True
        if isinstance(value, ast.Call) and (cls := self._project.class_named(value.func, scope)):
            self._digest.update(f"{label}={self._number(cls)}".encode())
            self._class(cls, whole=not self._project.has_member(cls, use))
            for name, argument in self._project.named_arguments(value, cls):
                self._argument_of(cls, name, argument, scope, label)
            return True
        return False

    def _argument_of(self, cls: Scope, name: str, value: ast.expr, at: Scope, label: str) -> None:
        shown = f"{cls.name}({name or '...'}={{}})"
        feeds = self._project.fields_set_from(cls, name)
        self._when(feeds, value, lambda: self._piece(f"{label}({name})", value, at, shown))

    def _class(self, cls: Scope, whole: bool) -> None:
        self._later((cls, whole), lambda: self._members(cls, whole))

    def _members(self, cls: Scope, whole: bool) -> None:
        """Those that are named in what is reached. With `whole`, a library may use the rest."""
        node, outer, label = cls.node, cls.parent, self._number(cls)
        assert isinstance(node, ast.ClassDef) and outer is not None
        self._classes.append(cls)
        heads = [*node.bases, *(each.value for each in node.keywords)]
        for part in (*heads, *self._project.decorators(node, outer)):
            if base := self._project.class_named(part, outer):
                self._digest.update(f"{label}<{self._number(base)}".encode())
                self._class(base, whole)
            else:
                self._part(f"{label}<", part, outer, f"class {node.name}: ...  # {{}}")
        is_called_back = whole and self._project.has_library_base(cls)
        for name, bindings in cls.bindings.items():
            for each in bindings:
                is_method = isinstance(each.node, Function)
                always = name.startswith("__") or _is_hook(each.node, name) or is_called_back
                wanted = None if always or (whole and not is_method) else [name]
                if name == "__init__" and isinstance(each.node, ast.FunctionDef):
                    self._constructor(cls, each.node, whole)
                else:
                    self._member(wanted, f"{label}.{name}", each.node, cls, cls)
        for method, statement, fields in self._project.fields_set_later(cls):
            self._member(fields, label, statement, method, cls)

    def _member(
        self, wanted: list[str] | None, label: str, node: ast.AST, scope: Scope, cls: Scope
    ) -> None:
        shown = f"# in class {cls.name}\n{{}}"
        self._when(wanted, node, lambda: self._piece(label, node, scope, shown))

    def _constructor(self, cls: Scope, node: ast.FunctionDef, whole: bool) -> None:
        """Of an object that is not used whole, `self.x = ...` counts only once `x` is used."""
        label, inside = f"{self._number(cls)}.__init__", cls.inner[node]
        self._given |= {(inside, name) for name in inside.parameters}
        if whole:
            self._member(None, label, node, cls, cls)
        for each in () if whole else node.body:
            self._member(self._project.fields_set_by(each), label, each, inside, cls)

    def _parameter(self, function: Scope, name: str) -> None:
        """Of a function around the tool, such as `make_refund(fee=3)`."""
        assert isinstance(function.node, Function) and function.parent is not None
        label = f"{self._number(Symbol(function, name))} default"
        for part in _declaration(function.node.args, name):
            place = _Place(function.parent, part, {}, in_annotation=True)
            self._digest.update(f"{label}={self._written(part, place)}".encode())
            self._texts[f"# {name} of {function.name}\n{ast.unparse(part)}"] = None
        if isinstance(function.parent.node, ast.ClassDef) and name == function.parameters[0]:
            if function.name != "__init__" or function.parent not in self._classes:
                self.add_class(function.parent)
        elif (function, name) not in self._given:
            self._arguments(function, name)

    def _arguments(self, function: Scope, name: str) -> None:
        for scope, given, value in self._project.constant_arguments(function):
            if given in (name, ""):
                self._part(f"({name})", value, scope, f"{function.name}({name}={{}})")

    def _made_anywhere(self, cls: Scope, made: Scope) -> None:
        for scope, name, value in self._project.constant_arguments(cls):
            self._argument_of(made, name, value, scope, self._number(cls))

    def _follow_loose_call(self, method: str) -> None:
        """`deps.bank.pay(...)`, where nothing says what `bank` is, may be any class's `pay`."""
        if not any(_implements(cls, method) for cls in self._classes):
            for cls in self._project.classes_with(method):
                self.add_class(cls)


def _root_of(node: ast.Assign) -> str:
    return last_name(chain_of(node.targets[0])[0])


def _is_inside(scope: Scope | None, top: ast.AST) -> bool:
    while scope and scope.node is not top:
        scope = scope.parent
    return scope is not None


def _is_hook(node: ast.AST, name: str) -> bool:
    """What Pydantic calls or reads by itself."""
    decorators = map(last_name, getattr(node, "decorator_list", ()))
    is_marked = any(each.endswith(("validator", "serializer")) for each in decorators)
    return is_marked or name in ("model_config", "model_post_init", "Config")


def _implements(cls: Scope, method: str) -> bool:
    bodies = (getattr(each.node, "body", []) for each in cls.bindings.get(method, ()))
    return any(not isinstance(part, ast.Pass | ast.Raise) for body in bodies for part in body)


def _declaration(arguments: ast.arguments, name: str) -> Iterator[ast.expr]:
    """A parameter's annotation and default."""
    by_position = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(by_position) - len(arguments.defaults)) + [*arguments.defaults]
    every = zip(
        [*by_position, *arguments.kwonlyargs], defaults + arguments.kw_defaults, strict=True
    )
    for parameter, default in every:
        if parameter.arg == name:
            yield from filter(None, (parameter.annotation, default))
