"""Under `up`: one process for each launched agent, which starts it, watches it and restarts it."""

import contextlib
import logging.handlers
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import structlog

from shadow_core.errors import ShadowlaneError
from shadow_store.config import ServiceConfig
from shadowlane.launcher._source import Source, at_ref, in_folder
from shadowlane.launcher.agents import (
    FROM_THE_WALL,
    START_SECONDS,
    LaunchedAgent,
    free_ports,
    launch_of,
)

log = structlog.get_logger()

_STEADY_SECONDS = 30  # an agent that lived this long restarts at once
_MAX_DELAY_SECONDS = 15.0
_CHECK_SECONDS = 5.0
_MAX_LOG_BYTES = 10 * 2**20


@contextlib.contextmanager
def children(config: ServiceConfig, path: Path) -> Iterator[dict[str, list[str]]]:
    """By side, a command for the supervisor to keep running. Enter it before any role starts."""
    commands: dict[str, list[str]] = {}
    try:
        for side, port in zip(config.launched, free_ports(len(config.launched)), strict=True):
            config.launcher_file("").mkdir(parents=True, exist_ok=True)
            config.launcher_file(".gitignore").write_text("*\n", "utf-8")
            config.launcher_file(f"{side}.problem").unlink(missing_ok=True)
            config.launcher_file(f"{side}.url").write_text(f"http://127.0.0.1:{port}", "utf-8")
            commands[side] = [sys.executable, "-P", "-m", "shadowlane.launcher", side, str(path)]
    except OSError as error:  # users are served all the same
        log.error("agents_not_launched", error=str(error))
    try:
        yield commands
    finally:
        for side in commands:
            with contextlib.suppress(OSError):
                config.launcher_file(f"{side}.url").unlink()


class Tender:
    def __init__(self, config: ServiceConfig, side: str) -> None:
        self._config, self._side, self._agent = config, side, config.launched[side]
        self._stopping = threading.Event()
        self._checked_out: Source | None = None
        self._log_path = config.launcher_file(f"{side}.log")
        self._output = logging.handlers.RotatingFileHandler(
            self._log_path, maxBytes=_MAX_LOG_BYTES, backupCount=1, encoding="utf-8", delay=True
        )

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stopping.set())
        delay = 0.0
        while not self._stopping.wait(delay):
            started = time.monotonic()
            try:
                problem = self._run_once()
            except (ShadowlaneError, OSError) as error:
                problem = str(error)
            if problem:
                steady = time.monotonic() - started > _STEADY_SECONDS
                delay = 0.0 if steady else min(max(delay * 2, 0.5), _MAX_DELAY_SECONDS)
                log.error("agent_restarts", side=self._side, problem=problem, delay=delay)
                self._note(problem)

    def _source(self) -> Source:
        """A ref is looked up once, so that a restart is no change of version."""
        folder, ref = self._agent.folder, self._agent.ref
        if not ref:
            return in_folder(folder, self._side)
        if not self._checked_out or not self._checked_out.folder.is_dir():
            checkout = self._config.launcher_file(self._side).resolve()
            self._checked_out = at_ref(folder, ref, checkout, self._side)
        return self._checked_out

    def _run_once(self) -> str | None:
        """Why it has to start again, or None if we are stopping."""
        port = urlsplit(self._agent.url).port
        assert port
        agent = LaunchedAgent(launch_of(self._config, self._side), self._source(), port, self._line)
        log.info("agent_launched", side=self._side, url=agent.url, version=agent.version)
        try:
            return self._watch(agent)
        finally:
            agent.stop()

    def _watch(self, agent: LaunchedAgent) -> str | None:
        # A replay may keep a single worker busy up to its deadline.
        patience, answered, asked = START_SECONDS, time.monotonic(), 0.0
        is_up = False
        while not self._stopping.wait(0.1):
            if agent.status is not None:
                return f"it ended with status {agent.status}{self._hint(agent)}"
            if is_up and time.monotonic() - asked < _CHECK_SECONDS:
                continue
            asked = time.monotonic()
            if agent.ask(2):
                if not is_up:
                    self._note(None)
                is_up, answered, patience = True, asked, 2 * self._config.worker.deadline + 10
            elif asked - answered > patience:
                return f"it did not answer on {{port}} for {patience:g} s{self._hint(agent)}"
        return None

    def _hint(self, agent: LaunchedAgent) -> str:
        lines = agent.last_output()
        refusal = [line for line in lines[:-1] if line.startswith(FROM_THE_WALL)][-1:]
        said = "".join(f" {line!r}," for line in refusal + lines[-1:])
        return f", after saying{said} in {self._log_path}" if lines else ""

    def _line(self, line: str) -> None:
        self._output.handle(logging.makeLogRecord({"msg": line}))
        if line.startswith(FROM_THE_WALL):
            log.warning("wall", side=self._side, detail=line.removeprefix(FROM_THE_WALL))

    def _note(self, problem: str | None) -> None:
        """For `doctor`."""
        with contextlib.suppress(OSError):
            self._config.launcher_file(f"{self._side}.problem").write_text(problem or "", "utf-8")
