"""Makes the test's process a shadow process for a while, and puts everything back."""

import contextlib
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from dryrun._instrument import instrument
from dryrun.runtime._process import process
from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire._rules import permitted

PLACEHOLDER_KEY = "scripted"
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY")
_SHADOW = {
    "SHADOWLANE_MODE": "shadow",
    "SHADOWLANE_BUILD": "test",  # spares the middleware hashing the agent's files
    # A framework that was imported before the test began would still export its traces.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def set_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


@contextlib.contextmanager
def own_environment(real_keys: bool) -> Iterator[None]:
    before = dict(os.environ)
    kept = {name: value for name, value in before.items() if not name.startswith("SHADOWLANE_")}
    keys = {} if real_keys else dict.fromkeys(_KEYS, PLACEHOLDER_KEY)
    direct = ",".join(filter(None, (before.get("no_proxy") or before.get("NO_PROXY"), "127.0.0.1")))
    set_environment(kept | _SHADOW | keys | {"no_proxy": direct})
    try:
        yield
    finally:
        set_environment(before)


@contextlib.contextmanager
def own_folder() -> Iterator[Path]:
    with permitted():
        folder = Path(tempfile.mkdtemp(prefix="dryrun-")).resolve()
    try:
        with writable(folder):
            yield folder
    finally:
        with permitted():
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def writable(folder: Path) -> Iterator[None]:
    allowlist.own_folders.append(path := os.path.realpath(folder))
    try:
        yield
    finally:
        allowlist.own_folders.remove(path)


@contextlib.contextmanager
def shadow_process() -> Iterator[None]:
    """Not `process.reset()`: an agent that is imported once says only once which tools read."""
    settings, instrumented = _forget_settings(), process.instrumented
    # pytest caches the modules that it rewrites as they are imported, which is no side effect.
    bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        instrument()
        process.instrumented = False
        yield
    finally:
        process.instrumented, sys.dont_write_bytecode = instrumented, bytecode
        _forget_settings()
        vars(process).update(settings)


def _forget_settings() -> dict[str, object]:
    """Take out all that the process has cached from its environment."""
    members = vars(type(process)).items()
    cached = [name for name, member in members if isinstance(member, functools.cached_property)]
    return {name: vars(process).pop(name) for name in cached if name in vars(process)}


@contextlib.contextmanager
def armed_tripwire() -> Iterator[None]:
    process.instrumented = True
    try:
        yield
    finally:
        process.instrumented = False


def mirror_folder(source: Path, target: Path) -> None:
    """Make `target` hold what `source` holds. The folder itself stays, as it may be in use."""
    with permitted():
        target.mkdir(exist_ok=True)
        for path in target.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
