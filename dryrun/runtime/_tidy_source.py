"""Takes out of a syntax tree what only describes the code, and what may be a secret."""

import ast
import re
import zlib

from shadow_core.redact import Redactor
from shadow_core.secret_names import is_secret_field

HIDDEN = "[secret]"

_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|webhook|bearer|signature"
    r"|(?:key|token|pass|pwd?|auth|authorization|dsn|salt|cookie|login|(?<![a-z])pin)s?\d*$"
)
_RANDOM_WORD = re.compile(r"(?<![A-Za-z\d+])(?=[A-Za-z+]*\d)(?=[\d+]*[A-Za-z])[A-Za-z\d+]{12,}")
_IN_QUERY = re.compile(r"(?i)((?:key|sig|pwd|auth|code)=)[^&\s;{]+")
_LOOK_UPS = ("get", "getenv", "setdefault", "pop")
_DESCRIPTIONS = ("description", "description_override", "examples", "title")
_redactor = Redactor().without_cut()


def tidy(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        _drop_descriptions(node)
    _hide_secrets(tree, is_secret=False)
    return tree


def _drop_descriptions(node: ast.AST) -> None:
    """Docstrings, and what else a model is told about a tool: replays put those to the test."""
    if isinstance(body := getattr(node, "body", None), list):
        body[:] = [each for each in body if not _is_bare_text(each)] or [ast.Pass()]
    calls = [*getattr(node, "decorator_list", ())]
    if isinstance(node, ast.Call) and _name(node.func) == "Field":
        calls.append(node)
    for call in calls:
        if isinstance(call, ast.Call):
            call.keywords = [each for each in call.keywords if each.arg not in _DESCRIPTIONS]
    is_annotated = isinstance(node, ast.Subscript) and _name(node.value) == "Annotated"
    if is_annotated and isinstance(parts := getattr(node, "slice", None), ast.Tuple):
        parts.elts[1:] = [each for each in parts.elts[1:] if not isinstance(each, ast.Constant)]


def _is_bare_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _name(node: ast.AST | None) -> str:
    """What a target, key or parameter is called."""
    node = node.slice if isinstance(node, ast.Subscript) else node
    names = (getattr(node, each, None) for each in ("id", "attr", "arg", "value"))
    return next((each for each in names if isinstance(each, str)), "")


def _names_a_secret(*nodes: ast.AST | None) -> bool:
    names = map(_name, nodes)  # code has more kinds of secret than data, such as a webhook's URL
    return any(is_secret_field(name) or _SECRET_NAME.search(name.lower()) for name in names)


def _hide_secrets(node: ast.AST, is_secret: bool) -> None:
    if isinstance(node, ast.Constant):
        _hide(node, is_secret)
        return
    is_secret = is_secret and not isinstance(node, ast.stmt)
    named = _secret_parts(node)
    names: list[ast.AST] = []  # of a variable or a key, which say where a secret comes from
    if isinstance(node, ast.Subscript):
        names = [node.slice]
    elif isinstance(node, ast.Call) and _name(node.func) in _LOOK_UPS:
        names = [*node.args[:1]]
    for child in ast.iter_child_nodes(node):
        _hide_secrets(child, child not in names and (is_secret or child in named))


def _secret_parts(node: ast.AST) -> list[ast.AST | None]:
    """The values that stand beside a name such as `password`."""
    match node:
        case ast.Assign(targets=targets):
            names = [part for each in targets for part in getattr(each, "elts", [each])]
            return [node.value] if _names_a_secret(*names) else []
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if _names_a_secret(node.target):
            return [node.value]
        case ast.keyword() if _names_a_secret(node):
            return [node.value]
        case ast.Dict():
            return [v for k, v in zip(node.keys, node.values, strict=True) if _names_a_secret(k)]
        case ast.Compare() if _names_a_secret(node.left, *node.comparators):
            return [node.left, *node.comparators]
        case ast.Call() if _names_a_secret(node.func):
            return [*node.args]
        case ast.Call() if _names_a_secret(*node.args[:1]):
            return [*node.args[1:], *node.keywords]
        case ast.Tuple() if _names_a_secret(*node.elts[:1]):
            return [*node.elts[1:]]
        case ast.arguments():
            pairs = [*zip(node.args[::-1], node.defaults[::-1], strict=False)]
            every = [*pairs, *zip(node.kwonlyargs, node.kw_defaults, strict=True)]
            return [default for name, default in every if _names_a_secret(name)]
    return []


def _hide(node: ast.Constant, is_secret: bool) -> None:
    if not (isinstance(node.value, str | bytes) and node.value):
        return
    text = node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value
    shown = HIDDEN
    if not is_secret:
        shown = _IN_QUERY.sub(rf"\1{HIDDEN}", _RANDOM_WORD.sub(HIDDEN, _redactor.text(text)))
    if shown != text:
        # Sixteen bits tell that it changed, and are too few to find it by.
        node.kind = str(zlib.crc32(text.encode(errors="replace")) & 0xFFFF)
        node.value = shown
