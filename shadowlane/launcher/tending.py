"""Under `up`: one process for each launched agent, which starts it, watches it and restarts it."""

import contextlib
import logging.handlers
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import structlog

from shadow_core.errors import ShadowlaneError
from shadow_store.config import ServiceConfig
from shadow_store.data_dir import private_folder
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


def prepare(config: ServiceConfig, path: Path) -> dict[str, list[str]]:
    """By side, a command for the supervisor to keep running. Call it before any role starts.

    The roles inherit each agent's URL, and other commands find it in a file.
    """
    commands = {}
    for side, port in zip(config.launched, free_ports(len(config.launched)), strict=True):
        url = os.environ[config.launcher_variable(side)] = f"http://127.0.0.1:{port}"
        commands[side] = [sys.executable, "-P", "-m", "shadowlane.launcher", side, str(path)]
        try:
            private_folder(config.data_dir)
            private_folder(config.launcher_file(""))
            config.launcher_file(f"{side}.problem").unlink(missing_ok=True)
            config.launcher_file(f"{side}.url").write_text(url, "utf-8")
        except OSError as error:  # users are served all the same
            log.error("agent_url_not_saved", side=side, error=str(error))
    return commands


def clear(config: ServiceConfig) -> None:
    for side in config.launched:
        file = config.launcher_file(f"{side}.url")
        with contextlib.suppress(OSError):
            # A later `up` may have taken over, with agents of its own.
            if file.read_text("utf-8") == os.environ.get(config.launcher_variable(side)):
                file.unlink()


def _remove_abandoned(checkouts: Path) -> None:
    """Each is named by the process that made it."""
    for checkout in checkouts.glob("[0-9]*"):
        try:
            os.kill(int(checkout.name), 0)
        except ProcessLookupError:
            shutil.rmtree(checkout, ignore_errors=True)
        except (PermissionError, ValueError):
            continue


class Tender:
    def __init__(self, config: ServiceConfig, side: str) -> None:
        self._config, self._side, self._agent = config, side, config.launched[side]
        self._stopping = threading.Event()
        self._checked_out: Source | None = None
        self._checkout = config.launcher_file(f"checkouts/{os.getpid()}").resolve()
        self._log_path = config.launcher_file(f"{side}.log")
        self._output = logging.handlers.RotatingFileHandler(
            self._log_path, maxBytes=_MAX_LOG_BYTES, backupCount=1, encoding="utf-8", delay=True
        )

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stopping.set())
        logging.raiseExceptions = False  # or a full disk prints a traceback for each line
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
        shutil.rmtree(self._checkout, ignore_errors=True)

    def _source(self) -> Source:
        """A ref is looked up once, so that a restart is no change of version."""
        folder, ref = self._agent.folder, self._agent.ref
        if not ref:
            return in_folder(folder, self._side)
        if not self._checked_out or not self._checked_out.folder.is_dir():
            _remove_abandoned(self._checkout.parent)
            self._checked_out = at_ref(folder, ref, self._checkout, self._side)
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
        with contextlib.suppress(OSError):  # a full disk must not block the agent's output
            self._output.handle(logging.makeLogRecord({"msg": line}))
        if line.startswith(FROM_THE_WALL):
            log.warning("wall", side=self._side, detail=line.removeprefix(FROM_THE_WALL))

    def _note(self, problem: str | None) -> None:
        """For `doctor`."""
        with contextlib.suppress(OSError):
            self._config.launcher_file(f"{self._side}.problem").write_text(problem or "", "utf-8")
