"""`shadowlane up`: each role in its own process, so that none can slow or crash the gateway."""

import asyncio
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import structlog

from shadow_core.errors import ConfigError, ShadowlaneError
from shadow_store import StoreError
from shadow_store.embedded import server_command
from shadowlane import _children
from shadowlane._listen import bind, hub_url, local_url
from shadowlane.config import Config, Store
from shadowlane.hub.app import require_token

log = structlog.get_logger()

_BAD_USAGE = 2
_STEADY_SECONDS = 30  # a child that lived this long restarts at once
# The gateway first, so that what it mirrored still finds a worker, a hub and Valkey.
_STOP_ORDER = (("gateway",), ("worker", "jobs"), ("hub",), ("valkey",))


@dataclass
class _Child:
    command: list[str]
    process: "subprocess.Popen[bytes] | None" = None
    started: float = 0.0
    restart_at: float = 0.0
    delay: float = 0.0
    restarts: int = 0

    def tend(self, name: str) -> None:
        now = time.monotonic()
        if self.process is None:
            if now >= self.restart_at:
                self.process, self.started = _children.spawn(self.command), now
        elif (status := self.process.poll()) is not None:
            steady = now - self.started > _STEADY_SECONDS
            # Only at the start: later on, no role's trouble may take the gateway down with it.
            if status == _BAD_USAGE and not steady and not self.restarts:
                raise ShadowlaneError(f"the {name} did not start; its error is above")
            self.delay = 0.0 if steady else min(max(self.delay * 2, 0.25), 10.0)
            self.process, self.restart_at = None, now + self.delay
            self.restarts += 1
            log.error("role_restarts", name=name, status=status, delay=self.delay)


def supervise(config: Config, path: Path) -> None:
    require_token(config)
    bind(config.gateway.listen, "gateway.listen").close()
    bind(config.gateway.admin_listen, "gateway.admin_listen").close()
    bind(config.hub.listen, "hub.listen").close()
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stopping.set())
    children: dict[str, _Child] = {}
    try:
        if config.redis_url is None:
            children["valkey"] = _Child(server_command(config))
            _start_valkey(config, children["valkey"])
        for role in ("gateway", "hub", "worker", "jobs"):
            children[role] = _Child(_children.shadowlane(role, "-c", str(path)))
        log.info("started", gateway=local_url(config.gateway.listen), console=hub_url(config))
        while not stopping.is_set():
            for name, child in children.items():
                child.tend(name)
            time.sleep(0.1)
    finally:
        for names in _STOP_ORDER:
            running = [children[name].process for name in names if name in children]
            _children.stop(filter(None, running), config.worker.drain + 15)
        log.info("stopped")


def _start_valkey(config: Config, valkey: _Child) -> None:
    if asyncio.run(_answers(config)):
        raise ConfigError(
            f"data_dir: another `shadowlane up` is using {config.data_dir}; give each its own"
        )
    valkey.tend("valkey")
    # A long append-only file takes a while to load, and the gateway need not wait for it.
    for _ in range(100):
        if valkey.process is not None and valkey.process.poll() is not None:
            raise ShadowlaneError(
                f"the embedded Valkey did not start: see {Path(config.data_dir, 'valkey.log')}"
            )
        if asyncio.run(_answers(config)):
            return
        time.sleep(0.02)


async def _answers(config: Config) -> bool:
    try:
        async with Store(config) as store:
            await store.ping()
    except StoreError:
        return False
    return True
