"""Patching a library when the agent imports it, so that dryrun never imports one itself."""

import importlib.util
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[Any], None]]] = {}


class _Loader:
    def __init__(self, loader: Any, name: str) -> None:
        self._loader, self._name = loader, name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        # A callback that raises fails the import, and must fail the next attempt too.
        for callback in _waiting.get(self._name, ()):
            callback(module)
        _waiting.pop(self._name, None)


class _Finder(threading.local):
    searching: frozenset[str] = frozenset()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting or name in self.searching:
            return None
        self.searching |= {name}
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching -= {name}
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, name)  # type: ignore[assignment]
        return spec


_finder = _Finder()


def when_imported(name: str, callback: Callable[[Any], None]) -> None:
    """Call `callback(module)` now if it is imported, or else as soon as it is."""
    if sys.modules.get(name) is not None:
        callback(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
