"""A fingerprint of the agent's code, so that a redeploy never inherits evidence.

It depends on no absolute path and no time, so it is equal across replicas of one image.
"""

import contextlib
import hashlib
import itertools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from dryrun.runtime._process import process

_SOURCES = (".py", ".prompt", ".j2", ".jinja", ".jinja2", ".md", ".txt", ".yaml", ".yml", ".toml")
_MAX_FILES = 5000
_MAX_FILE_BYTES = 2**20
# A JSON file may as well be data that the agent writes, which a restart must not count.
_PROMPT_IN_JSON = re.compile(
    rb'(?i)"[^"]{0,40}(?:prompt|instruction|system|persona|template|model)[^"]{0,40}"\s*:|"You\b'
)


def fingerprint(entry_module: str) -> str:
    """Covers the agent's own packages whole, and the version of everything installed."""
    if given := os.environ.get("SHADOWLANE_BUILD", "").strip():
        return given
    files = list(itertools.islice(_own_files(entry_module), _MAX_FILES + 1))
    if len(files) > _MAX_FILES:
        process.count("limit_build_files")
    digest = hashlib.sha256("\n".join(sorted(set(_installed()))).encode(errors="replace"))
    for root, path in files:
        digest.update(os.fsencode(path.relative_to(root.parent)) + b"\0" + _start_of(path))
    return digest.hexdigest()[:12]


def _installed() -> Iterator[str]:
    for folder in sys.path:
        with contextlib.suppress(OSError):
            yield from (name for name in os.listdir(folder or ".") if name.endswith(".dist-info"))


def _own_roots(entry_module: str) -> set[Path]:
    from dryrun.runtime._source import is_library, loaded_files, package_of

    own = (path for name, path in loaded_files() if name == entry_module or not is_library(path))
    return {each for root in map(package_of, own) for each in (root, root.parent / "prompts")}


def _own_files(entry_module: str) -> Iterator[tuple[Path, Path]]:
    for root in sorted(_own_roots(entry_module), key=lambda path: (path.name, path)):
        if root.is_file():
            yield root, root
        for path in sorted(root.parent.glob("*.json")) if root.exists() else ():
            is_named = root.is_file() and os.fsencode(path.name) in _start_of(root)
            if "prompt" in path.name.lower() or (is_named and _counts(root, path)):
                yield root, path
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(n for n in folders if n[0] != "." and n != "node_modules")
            paths = (Path(folder, name) for name in sorted(names))
            yield from ((root, path) for path in paths if _counts(root, path))


def _counts(root: Path, path: Path) -> bool:
    if path.suffix != ".json":
        return path.name.endswith(_SOURCES)
    is_named = "prompt" in str(path.relative_to(root.parent)).lower()
    return is_named or bool(_PROMPT_IN_JSON.search(_start_of(path)))


def _start_of(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as source:
        return source.read(_MAX_FILE_BYTES)
    return b""
