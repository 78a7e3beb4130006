"""Writes the parts of the reference that the code knows: `make docs`.

Each part replaces what stands between `<!-- generated: NAME -->` and `<!-- end -->`. The meaning of
a config key is written by hand on its line, and is kept.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, get_args, get_origin

import typer.main
from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from shadow_store.skips import SKIP_REASONS, against_a_pass, against_coverage
from shadowlane.cli import build_app
from shadowlane.config import Config
from shadowlane.hub.app import create_app

FOLDER = Path(__file__).parent
PART = re.compile(r"(<!-- generated: (\w+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
KEY_LINE = re.compile(r"^- `([a-z_.]+)`(?: \(.*?\))?: ?(.*)$", re.MULTILINE)
UNITS = {
    "parse_duration": {"d": 86400, "h": 3600, "m": 60, "s": 1},
    "_parse_size": {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10},
}


def nested(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in get_args(annotation):
        yield from nested(inner)


def section_of(field: FieldInfo) -> type[BaseModel] | None:
    classes = (each for each in nested(field.annotation) if get_origin(each) is None)
    return next((c for c in classes if isinstance(c, type) and issubclass(c, BaseModel)), None)


def as_typed(value: Any, units: dict[str, int]) -> str:
    if isinstance(value, list | tuple | dict):
        return f"[{', '.join(as_typed(each, units) for each in value)}]"
    for unit, size in units.items():
        if value and value % size == 0:
            return f"{value // size:g}{unit}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return " (required)"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    if section_of(field) or (not value and not isinstance(value, int | float)):
        return ""
    parsers = (getattr(each, "func", None) for each in (*field.metadata, *nested(field.annotation)))
    names = [getattr(each, "__name__", "") for each in parsers]
    return f" (`{as_typed(value, next((UNITS[n] for n in names if n in UNITS), {}))}`)"


def config(earlier: str) -> Iterator[str]:
    meanings = dict(KEY_LINE.findall(earlier))
    listed: dict[type[BaseModel], str] = {}

    def lines(key: str, field: FieldInfo) -> Iterator[str]:
        section, meaning = section_of(field), meanings.get(key, "")
        if section in listed:
            meaning = f"{meaning.partition(' Keys as for')[0]} Keys as for `{listed[section]}`."
        yield f"- `{key}`{default_of(field)}: {meaning}".rstrip()
        if section and section not in listed:
            listed[section] = key
            for name, inner in section.model_fields.items():
                yield from lines(f"{key}.{inner.alias or name}", inner)

    fields = Config.model_fields
    first = [key for key in fields if not section_of(fields[key])]
    first += ["candidate", "primary", "control"]
    for key in first:
        yield from lines(key, fields[key])
    for key in sorted(fields.keys() - first):
        yield f"\n## {key}\n"
        yield from lines(key, fields[key])


def commands(_: str) -> Iterator[str]:
    def walk(command: Any, name: str) -> Iterator[tuple[str, Any]]:
        for word, inner in getattr(command, "commands", {}).items():
            if not hasattr(inner, "commands"):
                yield f"{name} {word}".strip(), inner
            yield from walk(inner, f"{name} {word}")

    def line(option: Any) -> str:
        names = "/".join(option.opts) if option.opts[0][0] == "-" else ""
        spelled = f"{names} {option.metavar or ''}".strip() or option.name.upper()
        default = f" (`{option.default}`)" if option.default else ""
        return f"- `{spelled}`{default}{f': {option.help}' if option.help else ''}"

    every = dict(walk(typer.main.get_command(build_app()), ""))
    uses = Counter(line(option) for command in every.values() for option in command.params)
    shared = [text for text, count in uses.items() if count > 2]
    yield from ("## Shared options\n", *shared)
    for name, command in every.items():
        flags = [f"`{option.opts[0]}`" for option in command.params if line(option) in shared]
        takes = f" Takes {', '.join(flags)}." if flags else ""
        yield f"\n## {name}\n\n{' '.join(command.help.split())}{takes}"
        if own := [line(option) for option in command.params if line(option) not in shared]:
            yield from ("", *own)


def routes(_: str) -> Iterator[str]:
    app = create_app(Config(name="a", primary={"url": "http://127.0.0.1:1"}))
    for path, operations in app.openapi()["paths"].items():
        for method, operation in operations.items():
            query = [p["name"] for p in operation.get("parameters", []) if p["in"] == "query"]
            target = f"{path}?{'&'.join(query)}" if query else path
            text = " ".join(operation.get("description", "").split())
            yield f"- `{method.upper()} {target}`{f': {text}' if text else ''}"


def skips(_: str) -> Iterator[str]:
    every = dict.fromkeys(SKIP_REASONS, 1)
    gaps, harmful = against_coverage(every).keys(), against_a_pass(every).keys()
    for title, reasons in (
        ("Skips that leave no gap", every.keys() - gaps),
        ("Skips that lower coverage", gaps - harmful),
        ("Skips that also count as harmful", harmful),
    ):
        yield f"\n## {title}\n"
        yield from (f"- `{reason}`: {SKIP_REASONS[reason]}" for reason in sorted(reasons))


WRITERS: dict[str, Callable[[str], Iterator[str]]] = {
    writer.__name__: writer for writer in (config, commands, routes, skips)
}


def pages() -> dict[Path, str]:
    """Each page that has a generated part, as it should be."""

    def written(part: re.Match[str]) -> str:
        lines = "\n".join(WRITERS[part[2]](part[3])).strip()
        return f"{part[1]}\n{lines}\n\n{part[4]}"

    texts = {path: path.read_text("utf-8") for path in FOLDER.rglob("*.md")}
    return {path: PART.sub(written, text) for path, text in texts.items() if PART.search(text)}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
