"""Finds, reads and writes case files."""

import re
import sys
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from shadow_core.cases.format import Case
from shadow_core.cases.play import CaseSetup
from shadow_core.config.load import PlainLoader, load_part, parse_yaml
from shadow_core.config.policy import Policy
from shadow_core.config.replays import WorkerConfig
from shadow_core.errors import ConfigError, ShadowlaneError
from shadow_core.record import Json
from shadow_core.text import read_text

MAX_FILE_BYTES = 64 * 2**20
_SUFFIXES = (".yaml", ".yml")
_MAX_PROBLEMS = 10
_NEEDS_ESCAPES = re.compile("[\x85\xa0\u2007\u2028\u2029\u202f\u3000]")


class _PolicyAndWorker(Policy):
    worker: WorkerConfig = WorkerConfig()


def load_setup(config: Path | str | None) -> CaseSetup:
    """What cases need from a config, whose other keys may be absent or name unset variables."""
    if config is None:
        return CaseSetup()
    policy = load_part(config, _PolicyAndWorker)
    return CaseSetup(policy, policy.worker)


def load_case(path: Path, name: str | None = None, text: str | None = None) -> Case:
    text = read_text(path, MAX_FILE_BYTES) if text is None else text
    case = parse_yaml(text, str(path), Case, expand=False)
    return case if case.name else case.model_copy(update={"name": name or path.stem})


def load_cases(paths: Iterable[Path | str]) -> list[Case]:
    """The cases in these files, and in and below these folders. All bad files are named."""
    cases: dict[str, tuple[Path, Case]] = {}
    problems = []
    for path, name, text in _find(paths):
        try:
            case = load_case(path, name, text)
        except ShadowlaneError as error:
            problems.append(str(error))
            continue
        other, _ = cases.setdefault(case.name, (path, case))
        if other.resolve() != path.resolve():
            problems.append(f"{path}: {other} is called {case.name!r} too: give one a new `name`")
    if problems:
        more = len(problems) - _MAX_PROBLEMS
        last = [f"and {more} more files"] if more > 0 else []
        raise ConfigError("\n".join(problems[:_MAX_PROBLEMS] + last))
    return [case for _, case in cases.values()]


def _find(paths: Iterable[Path | str]) -> list[tuple[Path, str, str | None]]:
    """Each case's path and name, and its text if it is in a zip archive."""
    found: list[tuple[Path, str, str | None]] = []
    for given in map(Path, paths):
        if given.is_file() and zipfile.is_zipfile(given):
            found += _in_zip(given)
            continue
        if not given.is_dir():
            found.append((given, given.stem, None))
            continue
        inside = [path.relative_to(given) for path in sorted(given.rglob("*")) if path.is_file()]
        files = [path for path in inside if _is_case(path)]
        if not files:
            raise ConfigError(f"{given} holds no case: a case is a .yaml or .yml file")
        found += [(given / path, path.with_suffix("").as_posix(), None) for path in files]
    return found


def _is_case(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not any(part.startswith(".") for part in path.parts)


def _in_zip(given: Path) -> list[tuple[Path, str, str | None]]:
    """As the console exports a finding's examples."""
    found: list[tuple[Path, str, str | None]] = []
    try:
        with zipfile.ZipFile(given) as archive:
            for member in archive.infolist():
                if not _is_case(path := Path(member.filename)):
                    continue
                if member.file_size > MAX_FILE_BYTES:
                    raise ConfigError(f"{given / path} holds more than {MAX_FILE_BYTES} bytes")
                text = archive.read(member).decode("utf-8-sig")
                found.append((given / path, path.with_suffix("").as_posix(), text))
    except (zipfile.BadZipFile, zlib.error, UnicodeDecodeError, RuntimeError, OSError) as error:
        raise ConfigError(f"cannot read the zip archive {given}: {error}") from None
    if not found:
        raise ConfigError(f"{given} holds no case: a case is a .yaml or .yml file")
    return found


class _Dumper(yaml.SafeDumper):
    """Quotes whatever either YAML 1.1 or our own loader would take for something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    style = '"' if _NEEDS_ESCAPES.search(text) else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)
for _tag, _pattern in PlainLoader.yaml_implicit_resolvers[None]:
    _Dumper.add_implicit_resolver(_tag, _pattern, None)


def to_yaml(document: Json, comments: Iterable[str] = ()) -> str:
    head = "".join(
        f"# {ascii(line)[1:-1] if not line.isprintable() else line}\n" for line in comments
    )
    return head + yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize
    )
