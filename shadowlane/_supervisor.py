"""`shadowlane up`: each role in its own process, so that none can slow or crash the gateway."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import structlog

from gateway import Handover
from shadow_core.errors import ShadowlaneError
from shadowlane import _children
from shadowlane._embedded_valkey import EmbeddedValkey
from shadowlane._listen import bind, hub_url, local_url
from shadowlane.config import Config
from shadowlane.hub.app import require_token
from shadowlane.launcher import tending
from shadowlane.roles import SUPERVISOR_VARIABLE

log = structlog.get_logger()

_BAD_USAGE = 2
_STEADY_SECONDS = 30  # a child that lived this long restarts at once
_TICK_SECONDS = 0.1
_STOP_MARGIN_SECONDS = 15
# After the gateway, so that what it mirrored still finds a worker, a hub and Valkey.
_STOP_ORDER = (("worker", "jobs"), ("hub", "candidate", "control"), ("valkey",))


@dataclass
class _Child:
    command: Callable[[], list[str]]  # raises while the child cannot be started
    advice: Callable[[], str] = lambda: "its error is above"
    release: Callable[[], None] = lambda: None  # once it has been stopped for good
    process: "subprocess.Popen[bytes] | None" = None
    started: float = 0.0
    restart_at: float = 0.0
    delay: float = 0.0
    restarts: int = 0
    obstacle: str | None = None

    def tend(self, name: str) -> None:
        now = time.monotonic()
        if self.process is None:
            if now >= self.restart_at:
                self._start(name)
        elif (status := self.process.poll()) is not None:
            steady = now - self.started > _STEADY_SECONDS
            # No other role's trouble may take the gateway down with it.
            if name == "gateway" and status == _BAD_USAGE and not steady and not self.restarts:
                raise ShadowlaneError("the gateway did not start; its error is above")
            self.delay = 0.0 if steady else min(max(self.delay * 2, 0.25), 10.0)
            self.process, self.restart_at = None, now + self.delay
            self.restarts += 1
            cause = self.advice() if status > 0 else None
            log.error("role_restarts", name=name, status=status, delay=self.delay, cause=cause)

    def _start(self, name: str) -> None:
        try:
            self.process = _children.spawn(self.command(), {SUPERVISOR_VARIABLE: str(os.getpid())})
        except (ShadowlaneError, OSError, subprocess.SubprocessError) as error:
            if str(error) != self.obstacle:
                log.error("role_waits", name=name, cause=str(error))
            self.obstacle = str(error)
        else:
            self.started, self.obstacle = time.monotonic(), None


def supervise(config: Config, path: Path) -> None:
    _check_gateway_ports(config)
    stops: list[int] = []
    replaced: list[int] = []  # the gateway says so once another has taken over its sockets
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: stops.append(number))
    signal.signal(signal.SIGUSR1, lambda number, _: replaced.append(number))
    children = _children_of(config, path)
    for side, command in tending.prepare(config, path).items():
        children[side] = _Child(command.copy)
    try:
        log.info("started", gateway=local_url(config.gateway.listen), console=hub_url(config))
        while not stops and not replaced:
            for name, child in children.items():
                child.tend(name)
            time.sleep(_TICK_SECONDS)
    finally:
        if gateway := children["gateway"].process:
            if not replaced:
                gateway.terminate()
            drain = config.gateway.drain_seconds
            latest = time.monotonic() + config.gateway.flush + _STOP_MARGIN_SECONDS
            while gateway.poll() is None and time.monotonic() < latest + drain(bool(replaced)):
                if stops.count(signal.SIGINT) > 1:  # a second Ctrl-C cuts the drain short
                    stops.remove(signal.SIGINT)
                    gateway.send_signal(signal.SIGINT)
                if replaced:  # the new `up` has its own, whose config may differ
                    _stop_the_rest(children, config)
                time.sleep(_TICK_SECONDS / 5)
            _children.stop([gateway], 0)
        _stop_the_rest(children, config)
        tending.clear(config)
        log.info("stopped")


def _check_gateway_ports(config: Config) -> None:
    listen, admin_listen = config.gateway.listen, config.gateway.admin_listen
    if not Handover(config.name, listen, admin_listen).has_predecessor():
        if not config.gateway.reuse_port:
            bind(listen, "gateway.listen").close()
        bind(admin_listen, "gateway.admin_listen").close()


def _children_of(config: Config, path: Path) -> dict[str, _Child]:
    def role(name: str) -> list[str]:
        if name == "hub":
            require_token(config)
            bind(config.hub.listen, "hub.listen").close()
        return _children.shadowlane(name, "-c", str(path))

    children = {name: _Child(partial(role, name)) for name in ("gateway", "hub", "worker", "jobs")}
    if config.redis_url is None:
        valkey = EmbeddedValkey(config)
        children = {"valkey": _Child(valkey.command, valkey.advice, valkey.release)} | children
    return children


def _stop_the_rest(children: dict[str, _Child], config: Config) -> None:
    for names in _STOP_ORDER:
        running = [children[name].process for name in names if name in children]
        _children.stop(filter(None, running), config.worker.drain + _STOP_MARGIN_SECONDS)
    for child in children.values():
        child.release()
