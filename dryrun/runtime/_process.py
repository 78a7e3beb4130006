"""What holds for the whole process: its settings, its tools and its counters."""

import functools
import logging
import os
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from dryrun.replay._shapes import ResultShapes
from dryrun.runtime._tool import Answer
from shadow_core.errors import ConfigError
from shadow_core.replay import DeclaredTool
from shadow_core.run import Mode, ToolKind, agreed_kind
from shadow_core.tokens import ingest_token, token

log = logging.getLogger("dryrun")

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


@dataclass(frozen=True, slots=True)
class ProcessLimits:
    """Each is set by SHADOWLANE_ and its name in capitals."""

    max_calls: int = 1000
    max_value_bytes: int = 2**20
    max_run_bytes: int = 8 * 2**20
    max_model_bytes: int = 2**20
    max_queued_runs: int = 2000
    max_queued_bytes: int = 64 * 2**20
    max_hold_seconds: int = 60
    max_recording_ms: int = 50
    max_flush_ms: int = 500
    max_tools: int = 2000


@dataclass(frozen=True, slots=True)
class ProcessSettings:
    mode: Mode
    version: str | None
    hub: str | None
    token: str | None
    ingest_token: str | None
    limits: ProcessLimits
    mirrors: bool = False  # its web requests
    mirrors_entries: bool = False  # no gateway can, so this needs only a hub


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _read_limits() -> ProcessLimits:
    given = {}
    for limit in fields(ProcessLimits):
        name = f"SHADOWLANE_{limit.name.upper()}"
        if text := _variable(name):
            if not text.isdecimal() or int(text) < 1:
                raise ConfigError(f"{name} is {text!r}: it must be a whole number, 1 or more")
            given[limit.name] = int(text)
    return ProcessLimits(**given)


def _read_settings() -> ProcessSettings:
    # An empty mode is refused too: it is what a template leaves when its variable is unset.
    mode = os.environ.get("SHADOWLANE_MODE", "live").strip()
    if mode not in ("live", "shadow"):
        raise ConfigError(f"SHADOWLANE_MODE is {mode!r}: it must be 'live' or 'shadow'")
    version = _variable("SHADOWLANE_VERSION")
    if version and not (version.isascii() and version.isprintable()):
        raise ConfigError(f"SHADOWLANE_VERSION is {version!r}: it must be printable ASCII")
    hub = _variable("SHADOWLANE_HUB")
    if hub and not hub.startswith(("http://", "https://")):
        raise ConfigError("SHADOWLANE_HUB is not a URL: write it like http://127.0.0.1:8090")
    mirror = (_variable("SHADOWLANE_MIRROR") or "").lower()
    if mirror not in ("", *_YES, *_NO):
        raise ConfigError(f"SHADOWLANE_MIRROR is {mirror!r}: it must be 1 or 0")
    if mirror in _YES and mode == "live" and not hub:
        raise ConfigError("SHADOWLANE_MIRROR needs SHADOWLANE_HUB, such as http://127.0.0.1:8090")
    return ProcessSettings(
        mode="shadow" if mode == "shadow" else "live",
        version=version,
        hub=hub and hub.rstrip("/"),
        token=token(),
        ingest_token=ingest_token() or token(),
        limits=_read_limits(),
        mirrors=mirror in _YES and mode == "live",
        mirrors_entries=mirror not in _NO and mode == "live" and bool(hub),
    )


class Process:
    def __init__(self) -> None:
        self.tools: dict[str, DeclaredTool] = {}
        self.reads: set[str] = set()  # named in instrument(reads=...)
        self.frameworks: list[str] = []
        self.instrumented = False
        self.has_entries = False
        self.result_shapes = ResultShapes()
        self.counters: Counter[str] = Counter()
        self._strays_at_first_replay: int | None = None
        # For `dryrun.testing`: it is given each tool call's Invocation first, and may answer it.
        self.intercept: Callable[[Any], Answer | None] | None = None
        self._new_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.RLock()

    @functools.cached_property
    def settings(self) -> ProcessSettings:
        """Read at first use, so that `load_dotenv()` may follow `import dryrun`, then fixed."""
        return _read_settings()

    @functools.cached_property
    def shadow(self) -> bool:
        return self.settings.mode == "shadow"

    def reset(self) -> None:
        """For tests: read the environment again. Declared tools stay declared."""
        for cached in ("settings", "shadow"):
            vars(self).pop(cached, None)
        self.reads.clear()
        self.result_shapes = ResultShapes()
        self.counters.clear()
        self._strays_at_first_replay = None
        self.instrumented = False
        self.intercept = None

    def count(self, name: str, amount: int = 1) -> int:
        with self._lock:
            self.counters[name] += amount
            return self.counters[name]

    def note_replay(self) -> None:
        if self._strays_at_first_replay is None:
            self._strays_at_first_replay = self._strays()

    @property
    def late_effects(self) -> int:
        """What was attempted in no run, apart from at the start, which no request can cause."""
        before = self._strays_at_first_replay
        return 0 if before is None else self._strays() - before

    def _strays(self) -> int:
        return self.counters["writes_outside_a_run"] + self.counters["blocked_outside_a_run"]

    def register(
        self, name: str, kind: ToolKind | None, origin: str, read_if: bool = False
    ) -> None:
        """List a tool in the handshake."""
        known = self.tools.get(name)
        if known is None:
            # Decorators run before the settings may be read, and code has only so many.
            if "settings" in vars(self) and len(self.tools) >= self.settings.limits.max_tools:
                self.count("limit_max_tools")
            else:
                self.tools[name] = DeclaredTool(kind, origin, read_if)
        elif kind is not None and known.kind not in (kind, "write"):
            self.tools[name] = DeclaredTool(agreed_kind(kind, known.kind), origin, read_if)

    def fault(self, where: str) -> None:
        """Count the exception being handled, which is ours, and log the first from each place."""
        self.count("own_faults")
        if self.count(f"own_faults_{where}") == 1:
            log.warning("dryrun failed in %s; the agent is unaffected", where, exc_info=True)

    def guard(self, where: str) -> "_Guard":
        """An exception inside is counted as a fault, and goes no further."""
        return _Guard(self, where)


class _Guard:
    # A class, since each turn enters several and a generator costs three times as much.
    __slots__ = ("_process", "_where")

    def __init__(self, process: Process, where: str) -> None:
        self._process, self._where = process, where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self._process.fault(self._where)
        return True


process = Process()


def is_shadow() -> bool:
    """Whether this is a shadow process (`SHADOWLANE_MODE=shadow`), in which no write runs."""
    return process.shadow
