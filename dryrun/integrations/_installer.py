"""The one contract for guards, model clients, frameworks and logins, and how it is installed."""

import functools
import importlib
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from dryrun.runtime._patching import Patcher
from dryrun.runtime._process import log, process
from shadow_core.errors import ConfigError

_PACKAGES = {
    "guard": "dryrun.safety.guards",
    "model": "dryrun.integrations.models",
    "framework": "dryrun.integrations.frameworks",
    "login": "dryrun.integrations",
}


@dataclass(frozen=True, eq=False)
class Integration:
    """How dryrun patches one library.

    `hooks` maps a module of the library to one of our functions, written `module:function`. That is
    imported, and called with the library's module, only once the agent imports the library. If it
    raises, a live process warns and goes on, and a shadow process refuses to. A model client is the
    exception: without its hook no write can run, since the tripwire stops its requests.
    """

    kind: Literal["guard", "model", "framework", "login"]
    name: str  # the distribution's, if it has `versions`
    hooks: Mapping[str, str]
    # The oldest known release, and the first major one in which tools may run past the patches.
    versions: tuple[str, str] | None = None
    shadow_only: bool = False
    marker: str | None = None  # an attribute that tells the library from a module of the same name

    def hook(self, module: str) -> Any:
        file, _, function = self.hooks[module].partition(":")
        return getattr(importlib.import_module(f"{_PACKAGES[self.kind]}.{file}"), function)


_installed: dict[Integration, Patcher] = {}
_refusals: list[ConfigError] = []


def install(integrations: Iterable[Integration]) -> bool:
    """Patch each library now, or when it is imported. Returns whether any was new."""
    if _refusals:
        raise _refusals[0]
    count = len(_installed)
    for each in integrations:
        if each not in _installed and (not each.shadow_only or process.shadow):
            watcher = _installed[each] = Patcher()
            for name in each.hooks:
                watcher.when_imported(name, functools.partial(_patch, each, name))
    return len(_installed) > count


def forget(integrations: Iterable[Integration]) -> None:
    """Stop waiting for these libraries, so that `install` patches them afresh."""
    for each in integrations:
        if watcher := _installed.pop(each, None):
            watcher.undo()


def _patch(integration: Integration, name: str, module: Any) -> None:
    if module.__name__ != name and any(module.__name__ in each.hooks for each in list(_installed)):
        return  # patched under its own name, as PyMySQL is when it stands in for MySQLdb
    if integration.marker and not hasattr(module, integration.marker):
        return
    label = f"this version of {name}"
    try:
        if integration.versions:
            version = _version(integration.name)
            label = f"{integration.name} {version or '(version unknown)'}"
            oldest, too_new = map(_numbers, integration.versions)
            if (found := _numbers(version)) and not oldest <= found < too_new:
                raise LookupError("this release does not know that version")
        integration.hook(name)(module)
    except Exception as error:
        _give_up(integration, name, f"{label}: {error}")
    else:
        if integration.kind == "framework" and label not in process.frameworks:
            process.frameworks.append(label)


@functools.cache
def _version(distribution: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:  # vendored or frozen: the patches' own checks remain
        return ""


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _give_up(integration: Integration, module: str, cause: str) -> None:
    advice = "Install a version that the docs list as tested"
    if versions := integration.versions:
        advice = f"Install '{integration.name}>={versions[0]},<{versions[1]}'"
    verb = "guard" if integration.kind == "guard" else "cover"
    problem = f"dryrun cannot {verb} {cause}. {advice}, or upgrade Shadowlane"
    if not process.shadow or integration.kind == "model":
        process.count("own_faults")
        if process.count(f"uncovered_{integration.name}") == 1:
            lost = {"model": "model calls", "login": "the user"}.get(integration.kind, "tool calls")
            log.warning("%s. The agent goes on, but its runs may lack %s", problem, lost)
        return
    # Python keeps the submodules of a failed import, and importing one of those would succeed.
    for name in [name for name in sys.modules if name.startswith(f"{module}.")]:
        del sys.modules[name]
    _refusals.append(ConfigError(f"{problem}. A write could run, so shadow mode is refused"))
    raise _refusals[-1] from None
