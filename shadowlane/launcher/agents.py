"""One shadow agent as a child process."""

import contextlib
import http.client
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from dryrun.safety.wall.launch import check_entries
from shadow_core.errors import RecordError, ShadowlaneError
from shadow_core.replay import REPLAY_PATH, TOKEN_HEADER, Handshake
from shadow_core.tokens import token
from shadow_store.config import ServiceConfig
from shadowlane.launcher._source import Source, at_ref, in_folder

SomeConfig = TypeVar("SomeConfig", bound=ServiceConfig)

START_SECONDS = 300.0
PORTS_VARIABLE = "SHADOWLANE_LAUNCH_PORTS"
FROM_THE_WALL = "shadowlane: "
_STOP_SECONDS = 10.0
_MAX_LINE_BYTES = 2**16
# These describe the process that starts the agent, or are the service's own secrets.
_NOT_INHERITED = (
    "SHADOWLANE_VERSION",
    "SHADOWLANE_MIRROR",
    "SHADOWLANE_ARCHIVE_KEY",
    "SHADOWLANE_ARCHIVE_OLD_KEYS",
)
_LAUNCHER = ("-P", str(Path(__file__).with_name("_tethered.py")))


@dataclass(frozen=True)
class Launch:
    """What to start."""

    command: str | Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    version: str | None = None
    allow: Sequence[str] = ()
    require_wall: bool = False


def free_ports(count: int) -> list[int]:
    allowed = os.environ.get(PORTS_VARIABLE, "").strip()
    with contextlib.ExitStack() as stack:
        held: list[socket.socket] = []
        for port in _shuffled(allowed) if allowed else [0] * count:
            if len(held) < count:
                with contextlib.suppress(OSError) if allowed else contextlib.nullcontext():
                    held.append(stack.enter_context(socket.create_server(("127.0.0.1", port))))
        if len(held) < count:
            raise ShadowlaneError(
                f"{PORTS_VARIABLE} is {allowed}, with {len(held)} free of the {count} ports "
                "needed: widen it"
            )
        return [each.getsockname()[1] for each in held]


def _shuffled(ports: str) -> list[int]:
    """In a random order, so that commands that start together seldom pick the same one."""
    found = re.fullmatch(r"([0-9]{1,5}) *- *([0-9]{1,5})", ports)
    first, last = map(int, found.groups()) if found else (0, 0)
    if not 0 < first <= last <= 65535:
        raise ShadowlaneError(f"{PORTS_VARIABLE} is {ports!r}: give a range such as 9100-9199")
    return random.sample(range(first, last + 1), last - first + 1)


def _arguments(launch: Launch, port: int) -> list[str]:
    words = ["sh", "-c", launch.command] if isinstance(launch.command, str) else launch.command
    # The launcher starts in the agent's folder, which for a `ref` is a checkout of ours.
    in_its_folder = [entry for entry in launch.allow if entry.startswith("./")]
    options = [f"--allow={entry}" for entry in (*check_entries(launch.allow), *in_its_folder)]
    options += ["--require-wall"] if launch.require_wall else []
    command = [word.replace("{port}", str(port)) for word in words]
    return [sys.executable, *_LAUNCHER, *options, "--", *command]


def _environment(launch: Launch, source: Source, port: int) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    env |= {"PORT": str(port), "PYTHONUNBUFFERED": "1", "PWD": str(source.folder)}
    env["PATH"] = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    if version := launch.version or source.version:
        env["SHADOWLANE_VERSION"] = version
    return env | dict(launch.env)


class LaunchedAgent:
    def __init__(
        self,
        launch: Launch,
        source: Source,
        port: int,
        on_line: Callable[[str], None] | None = None,
    ) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.version = launch.version or source.version or ""
        self._port, self._on_line = port, on_line
        self._last_lines: deque[str] = deque(maxlen=20)
        self._process = subprocess.Popen(
            _arguments(launch, port),
            cwd=source.folder,
            env=_environment(launch, source, port),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def _read_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while line := output.readline(_MAX_LINE_BYTES):
                text = line.decode(errors="replace").rstrip()
                self._last_lines.append(text[:500])
                if self._on_line:
                    self._on_line(text)

    @property
    def status(self) -> int | None:
        """Its exit status, once it has ended."""
        return self._process.poll()

    def last_output(self) -> list[str]:
        if self.status is not None:
            self._reader.join(1)
        return [line for line in list(self._last_lines) if line]

    def ask(self, seconds: float) -> tuple[int, bytes] | None:
        """The reply to a handshake, or None if there is none."""
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=seconds)
        try:
            secret = token()
            connection.request("GET", REPLAY_PATH, headers={TOKEN_HEADER: secret} if secret else {})
            response = connection.getresponse()
            return response.status, response.read(2**22)
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()

    def wait_until_ready(self, name: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (reply := self.ask(5)) is None:
            if self.status is not None or time.monotonic() > deadline:
                what = f"ended with status {self.status}"
                if self.status is None:
                    what = f"did not answer in {seconds:g} s: have it listen on {{port}}"
                output = "".join(f"\n  {line}" for line in self.last_output())
                raise ShadowlaneError(f"the {name} {what}{output}")
            time.sleep(0.05)
        try:
            self.version = Handshake.from_json(reply[1]).version
        except RecordError:
            raise ShadowlaneError(
                f"the {name} answered the handshake with {reply[0]}: "
                "wrap its app in dryrun.Middleware"
            ) from None

    def stop(self) -> None:
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        assert self._process.stdin
        self._process.stdin.close()
        self._reader.join(1)


def launch_of(config: ServiceConfig, side: str) -> Launch:
    agent = config.launched[side]
    assert agent.command
    return Launch(
        agent.command, agent.env, agent.version, config.wall.allow, bool(config.wall.required)
    )


@contextlib.contextmanager
def _started(
    launch: Launch, folder: str | Path | None, ref: str | None, name: str, port: int
) -> Iterator[LaunchedAgent]:
    def pass_on(line: str) -> None:
        if line.startswith(FROM_THE_WALL):
            print(f"{name}: {line.removeprefix(FROM_THE_WALL)}", file=sys.stderr)

    with tempfile.TemporaryDirectory(prefix="shadowlane-") as scratch:
        source = at_ref(folder, ref, Path(scratch, name), name) if ref else in_folder(folder, name)
        agent = LaunchedAgent(launch, source, port, pass_on)
        try:
            yield agent
        finally:
            agent.stop()


@contextlib.contextmanager
def launched(
    command: str | Sequence[str],
    *,
    folder: str | Path | None = None,
    ref: str | None = None,
    env: Mapping[str, str] | None = None,
    allow: Iterable[str] = (),
    require_wall: bool = False,
    name: str = "candidate",
    seconds: float = START_SECONDS,
) -> Iterator[LaunchedAgent]:
    """An agent that answers the handshake. `{port}` in the command stands for a free port."""
    launch = Launch(command, env or {}, None, list(allow), require_wall)
    with _started(launch, folder, ref, name, free_ports(1)[0]) as agent:
        agent.wait_until_ready(name, seconds)
        yield agent


@contextlib.contextmanager
def reachable(config: SomeConfig, sides: Iterable[str] | None = None) -> Iterator[SomeConfig]:
    """The config with a `url` for each side, or each of `sides`, that has a `command`."""
    wanted = config.launched.keys() & set(config.sides if sides is None else sides)
    with contextlib.ExitStack() as stack:
        agents = {}
        for side, port in zip(sorted(wanted), free_ports(len(wanted)), strict=True):
            given = config.launched[side]
            starting = _started(launch_of(config, side), given.folder, given.ref, side, port)
            agents[side] = stack.enter_context(starting)
        for side, agent in agents.items():
            agent.wait_until_ready(side, START_SECONDS)
        yield config.model_copy(
            update={side: config.launched[side].running_at(agents[side].url) for side in agents}
        )
