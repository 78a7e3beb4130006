"""A fingerprint of the agent's code, so that a redeploy never inherits evidence.

It depends on no absolute path and no time, so it is equal across replicas of one image.
"""

import contextlib
import hashlib
import itertools
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from dryrun.runtime._process import process

_SOURCES = (".py", ".prompt", ".j2", ".jinja", ".jinja2", ".md", ".txt", ".yaml", ".yml", ".toml")
_MAX_FILES = 5000
_MAX_FILE_BYTES = 2**20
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


def fingerprint(entry_module: str) -> str:
    """Covers the agent's own packages whole, and the version of everything installed."""
    if given := os.environ.get("SHADOWLANE_BUILD", "").strip():
        return given
    files = list(itertools.islice(_own_files(entry_module), _MAX_FILES + 1))
    if len(files) > _MAX_FILES:
        process.count("limit_build_files")
    digest = hashlib.sha256("\n".join(sorted(set(_installed()))).encode(errors="replace"))
    for root, path in files:
        with contextlib.suppress(OSError), path.open("rb") as source:
            digest.update(os.fsencode(path.relative_to(root.parent)) + b"\0")
            digest.update(source.read(_MAX_FILE_BYTES))
    return digest.hexdigest()[:12]


def _installed() -> Iterator[str]:
    for folder in sys.path:
        with contextlib.suppress(OSError):
            yield from (name for name in os.listdir(folder or ".") if name.endswith(".dist-info"))


def _own_roots(entry_module: str) -> set[Path]:
    libraries = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "scripts"))
    ours = {Path(__file__).parents[2] / name for name in _OURS}
    roots = set()
    for name, module in list(sys.modules.items()):
        # Not getattr, which would wake a lazily loaded module.
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str):
            continue
        installed = file.startswith(libraries) or f"-packages{os.sep}" in file
        if installed and name != entry_module:
            continue
        root = Path(file)
        while (root.parent / "__init__.py").is_file() and root.parent != root:
            root = root.parent
        if name == entry_module or root not in ours:
            roots |= {root, root.parent / "prompts"}
    return roots


def _own_files(entry_module: str) -> Iterator[tuple[Path, Path]]:
    for root in sorted(_own_roots(entry_module), key=lambda path: (path.name, path)):
        if root.is_file():
            yield root, root
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(n for n in folders if n[0] != "." and n != "node_modules")
            yield from ((root, Path(folder, n)) for n in sorted(names) if n.endswith(_SOURCES))
