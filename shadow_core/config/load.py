"""Turns YAML into config, or into an error that names the key, the line and the likely fix."""

import difflib
import itertools
import os
import re
import typing
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shadow_core.errors import ConfigError, ShadowlaneError
from shadow_core.text import read_text

Model = TypeVar("Model", bound=BaseModel)
Place = tuple[str | int, ...]

_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
# The top keys that a reader of part of a config passes over. A test holds them to the whole config.
SERVICE_KEYS = frozenset({
    "name", "kind", "redis_url", "data_dir", "primary", "candidate", "control", "gateway", "mirror",
    "hub", "worker", "retention", "redact", "alerts", "canary", "drills", "judge", "smoke", "wall",
    "archive", "backtest", "model_endpoints",
})  # fmt: skip
_CONTENT = re.compile(r"^[^\S\n]*(?!(?:---|\.\.\.|null|~)\s*(?:#|$))[^#\s]", re.MULTILINE)
_MAX_PROBLEMS = 10
_MAX_BRACKETS = 500  # more than Python has the stack to read
# What aliases and merges may add to a file, since with them a small one expands without bound.
_MAX_REPEATED_VALUES = 200_000
_MAX_REPEATED_CHARACTERS = 16_000_000


def read_config(path: Path | str) -> str:
    if not Path(path).exists():
        raise ConfigError(f"{path} does not exist: name a config with -c, or run `shadowlane init`")
    try:
        return read_text(path)
    except ShadowlaneError as error:
        raise ConfigError(str(error)) from None


def load_part(path: Path | str, model: type[Model]) -> Model:
    """The keys that `model` has. The service's other keys may be absent or name unset variables."""
    text = read_text(path)
    if not _CONTENT.search(text):  # as a failed download or a wrong redirect leaves it
        raise ConfigError(f"{path} is empty: put the config in it, or leave the option out")
    return parse_yaml(text, str(path), model, skip=SERVICE_KEYS - {*model.model_fields})


def parse_yaml(
    text: str,
    source: str,
    model: type[Model],
    expand: bool = True,
    skip: frozenset[str] = frozenset(),
) -> Model:
    """Validate `text` as `model`. `expand` fills in `${VAR}`; `skip` names top keys to omit."""
    document = _Document(text, source, expand, skip)
    try:
        return model.model_validate(document.value)
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the news.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        lines = [document.describe(problem, model) for problem in problems[:_MAX_PROBLEMS]]
        raise ConfigError("\n".join(dict.fromkeys(lines))) from None


class PlainLoader(yaml.SafeLoader):
    """Reads dates, `12:30`, `010` and `no` as the text they are, as YAML 1.2 does."""

    def fetch_flow_collection_start(self, token: Any) -> None:
        # The scanner looks ahead through open brackets, in time that grows with their square.
        if self.flow_level >= _MAX_BRACKETS:
            raise RecursionError
        super().fetch_flow_collection_start(token)


PlainLoader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9_]*)",
    "float": r"[-+]?(?:\.[0-9]+|[0-9]+\.[0-9]*)(?:[eE][-+][0-9]+)?",
    "merge": r"<<",
}.items():
    PlainLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None
    )


class _Document:
    def __init__(self, text: str, source: str, expand: bool, skip: frozenset[str]) -> None:
        self._source = source
        self._expand = expand
        self._skip = skip
        self._lines: dict[Place, int] = {}
        self._refuse_odd_spaces(text)
        try:
            self._loader = PlainLoader(text)
            root = self._loader.get_single_node()
            self.value = {} if root is None else self._build(self._bounded(root), ())
        except yaml.MarkedYAMLError as error:
            raise ConfigError(self._syntax_problem(error)) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise ConfigError(f"{source}, line {line}: remove the control character") from None
        except RecursionError:
            raise ConfigError(f"{source}: the YAML is nested too deeply") from None

    def _refuse_odd_spaces(self, text: str) -> None:
        # Pasted from a web page, these would silently become part of a key.
        if found := re.search(r"^ *(?:[\w-]+:|-)?[\u00a0\u2007\u202f\u3000]", text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            raise ConfigError(
                f"{self._source}, line {line}: replace the no-break spaces with plain ones"
            )

    def _syntax_problem(self, error: yaml.MarkedYAMLError) -> str:
        mark = error.problem_mark or error.context_mark
        problem = error.problem or ""
        fix = "check the indentation, and quote values that hold `: `, `{`, `*` or `#`"
        if "'\\t'" in problem:
            fix = "indent with spaces, not tabs"
        return f"{self._source}, line {mark.line + 1 if mark else 1}: bad YAML: {problem}; {fix}"

    def _bounded(self, root: yaml.Node) -> yaml.Node:
        """Refuses what would expand too far. Each node is measured once, and none is expanded."""
        sizes: dict[yaml.Node, tuple[int, int]] = {}
        repeated_values = repeated_characters = 0

        def measure(node: yaml.Node) -> tuple[int, int]:
            nonlocal repeated_values, repeated_characters
            if size := sizes.get(node):  # an alias
                repeated_values += size[0]
                repeated_characters += size[1]
                if repeated_values > _MAX_REPEATED_VALUES:
                    self._refuse_repeats(node, f"{_MAX_REPEATED_VALUES:,} values")
                if repeated_characters > _MAX_REPEATED_CHARACTERS:
                    self._refuse_repeats(node, f"{_MAX_REPEATED_CHARACTERS:,} characters")
                return size
            values, characters = 1, 0
            if isinstance(node, yaml.ScalarNode):
                characters = len(node.value)
            else:
                is_mapping = isinstance(node, yaml.MappingNode)
                for child in itertools.chain(*node.value) if is_mapping else node.value:
                    size = measure(child)
                    values, characters = values + size[0], characters + size[1]
            sizes[node] = values, characters
            return values, characters

        measure(root)
        return root

    def _refuse_repeats(self, node: yaml.Node, limit: str) -> NoReturn:
        raise ConfigError(
            f"{self._source}, line {node.start_mark.line + 1}: with the aliases of this anchor, "
            f"the YAML expands by over {limit}; repeat less with `*` and `<<`"
        )

    def _build(self, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._build(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        try:
            value = self._loader.construct_object(node)
        except (ValueError, KeyError) as error:
            raise ConfigError(f"{self._where(place)}: {error}") from None
        return self._expanded(value, place) if self._expand and isinstance(value, str) else value

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        merges: list[dict[str, Any]] = []
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, line = str(key_node.value), key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise ConfigError(f"{self._source}, line {line}: a key must be plain text")
            if key in own:
                first = self._lines[(*place, key)]
                self._lines[(*place, key)] = line
                raise ConfigError(
                    f"{self._where((*place, key))}: already set on line {first}; keep one of them"
                )
            if key_node.tag == "tag:yaml.org,2002:merge":
                several = isinstance(value_node, yaml.SequenceNode)
                for base in value_node.value if several else [value_node]:
                    if not isinstance(base, yaml.MappingNode):
                        raise ConfigError(f"{self._source}, line {line}: `<<` takes a mapping")
                    merges.append(self._mapping(base, place))
            elif place or key not in self._skip:
                self._lines[(*place, key)] = line
                own[key] = self._build(value_node, (*place, key))
        return {k: v for each in (*reversed(merges), own) for k, v in each.items()}

    def _expanded(self, text: str, place: Place) -> str:
        def fill(found: re.Match[str]) -> str:
            name, default = found[1], found[2]
            if name is None:
                return "${"
            value = os.environ.get(name)
            if default is not None:
                return value or default
            if value is None:
                raise ConfigError(
                    f"{self._where(place)}: the environment variable {name} is not set; "
                    f"set it, or give a default with ${{{name}:-value}}"
                )
            return value

        return _VARIABLE.sub(fill, text)

    def _where(self, place: Place) -> str:
        known = place
        while known and known not in self._lines:
            known = known[:-1]
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
        line = f"{self._source}, line {self._lines.get(known, 1)}"
        return f"{line}: {key.lstrip('.')}" if key else line

    def describe(self, problem: ErrorDetails, model: type[BaseModel]) -> str:
        place, kind, given = problem["loc"], problem["type"], problem["input"]
        message = problem["msg"].removeprefix("Value error, ")
        if kind == "extra_forbidden":
            keys = _keys_at(model, place[:-1]) + ([] if place[:-1] else sorted(self._skip))
            message = f"unknown key; {_suggest(str(place[-1]), keys)}"
        elif kind == "missing":
            message = "this key is required; add it"
        elif given is None and kind != "value_error":
            message = "this key has no value; give it one, or remove it"
        elif kind == "literal_error":
            choices = re.findall(r"'([^']*)'", problem.get("ctx", {}).get("expected", ""))
            message = f"{given!r} is not allowed; {_suggest(str(given), choices)}"
        elif kind in ("model_type", "dict_type"):
            keys = _keys_at(model, place)
            example = f", such as `{keys[0]}: ...`" if keys else ""
            message = f"expected keys and values{example}"
        elif kind == "list_type":
            message = "expected a list; write it like [a, b]"
        return f"{self._where(place)}: {message[:1].lower()}{message[1:]}"


def _suggest(given: str, choices: list[str]) -> str:
    if close := difflib.get_close_matches(given.lower(), choices, n=1):
        return f"did you mean `{close[0]}`?"
    return f"use one of: {', '.join(choices)}" if choices else "remove it"


def _keys_at(model: type[BaseModel], place: Place) -> list[str]:
    """The keys of the section at `place`. Names and indices of dicts and lists are passed over."""
    models = [model]
    for part in place:
        fields = [m.model_fields[part] for m in models if part in m.model_fields]
        if fields:
            models = [inner for field in fields for inner in _models_in(field.annotation)]
    return [field.alias or name for m in models for name, field in m.model_fields.items()]


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in typing.get_args(annotation) for model in _models_in(inner)]
