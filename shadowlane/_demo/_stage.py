"""Starts the demo's processes in one folder: the model, the agents and `shadowlane up`."""

import contextlib
import itertools
import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Self

import yaml

from shadow_core.errors import ShadowlaneError
from shadowlane import _children
from shadowlane._demo import _orders
from shadowlane.cli.options import ports_from

PRIMARY_VERSION = "v1"
_START_SECONDS = 120
_SERVER = (
    sys.executable, "-P", "-m", "uvicorn", "shadowlane._demo._agent:app", "--log-level", "warning",
)  # fmt: skip


class DemoProcesses:
    def __init__(self, folder: Path, model_url: str | None, model: str, port: int) -> None:
        self.folder = folder
        self.store = folder / "shop.db"
        self.config_path = folder / "shadowlane.yaml"
        self.scripted = model_url is None
        self._ports = _free_ports(ports_from(port), ["model", "primary", "canary"])
        self._model_env = {
            "DEMO_MODEL_URL": model_url or self.url("model") + "/v1",
            "DEMO_MODEL": model,
        }
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def url(self, name: str) -> str:
        return f"http://{self._listen(name)}"

    def _listen(self, name: str) -> str:
        return f"127.0.0.1:{self._ports[name]}"

    def start(self, version: str, prompt: str, extra_config: dict[str, Any]) -> None:
        """All but a canary, with the candidate at `version`. Returns once users can be served."""
        _orders.create(self.store)
        shadows = {
            "candidate": self.shadow(version, prompt),
            "control": self.shadow(PRIMARY_VERSION, "careful"),
        }
        config = self._config() | shadows | extra_config
        self.config_path.write_text(yaml.safe_dump(config, sort_keys=False))
        if self.scripted:
            port = str(self._ports["model"])
            self._spawn("model", [sys.executable, "-P", "-m", "shadowlane._demo._model", port])
        self._spawn("gateway", _children.shadowlane("up", "-c", str(self.config_path)))
        self.start_agent("primary", "live", PRIMARY_VERSION, "careful")
        self.wait_for(*self._running, "hub")

    def start_agent(self, side: str, mode: str, version: str, prompt: str) -> None:
        env = self._agent_env(prompt) | {
            "SHADOWLANE_MODE": mode,
            "SHADOWLANE_VERSION": version,
            "SHADOWLANE_HUB": self.url("hub"),
        }
        self._spawn(side, [*_SERVER, "--port", str(self._ports[side])], env)

    def shadow(self, version: str, prompt: str) -> dict[str, Any]:
        """`up` or `backtest` starts it, behind the wall."""
        return {
            "command": [*_SERVER, "--port", "{port}"],
            "folder": str(self.folder),
            "version": version,
            "env": self._agent_env(prompt),
        }

    def _agent_env(self, prompt: str) -> dict[str, str]:
        return self._model_env | {"DEMO_STORE": str(self.store), "DEMO_PROMPT": prompt}

    def run_command(self, *arguments: str) -> None:
        """A command that gives a verdict, with the demo's config and this terminal."""
        command = _children.shadowlane(*arguments, "-c", str(self.config_path))
        child = _children.spawn(command, _no_proxy())
        try:
            if (status := child.wait()) not in (0, 1, 3):
                raise ShadowlaneError(f"the demo's {arguments[0]} ended with status {status}")
        finally:
            _children.stop([child], 30)

    def wait_for(self, *names: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        for name in names:
            while not _is_listening(self._ports[name]):
                self.check_running()
                if time.monotonic() > deadline:
                    raise ShadowlaneError(f"the demo's {name} did not start in {_START_SECONDS} s")
                time.sleep(0.05)

    def check_running(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                raise ShadowlaneError(f"the demo's {name} stopped:\n{self.log_tail(name)}")
        for noted in (self.folder / "data" / "launched").glob("*.problem"):
            if problem := noted.read_text("utf-8"):
                raise ShadowlaneError(f"the demo's {noted.stem} stopped: {problem}")

    def log_tail(self, name: str) -> str:
        return "\n".join((self.folder / f"{name}.log").read_text("latin-1").splitlines()[-3:])

    def _config(self) -> dict[str, Any]:
        return {
            "name": "support-agent",
            "data_dir": str(self.folder / "data"),
            "gateway": {"listen": self._listen("gateway"), "admin_listen": self._listen("admin")},
            "hub": {"listen": self._listen("hub")},
            "primary": {"url": self.url("primary")},
            "mirror": {"conversation": "header:X-Conversation-Id"},
            "worker": {"concurrency": 8, "conversation_idle": "2s" if self.scripted else "60s"},
            "tools": {
                "refund": {"kind": "write", "critical": True, "ignore": ["reason"]},
                "open_ticket": {"kind": "write", "ignore": ["summary"]},
            },
        }

    def _spawn(self, name: str, command: list[str], env: dict[str, str] | None = None) -> None:
        with open(self.folder / f"{name}.log", "ab") as log:
            self._running[name] = _children.spawn(command, _no_proxy() | (env or {}), log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        service = self._running.pop("gateway", None)
        _children.stop(filter(None, [service]), 60)
        _children.stop(self._running.values(), 10)


def _no_proxy() -> dict[str, str]:
    """The demo's own traffic never leaves this machine, whatever proxy the shell names."""
    return {"no_proxy": ",".join(filter(None, (os.environ.get("no_proxy"), "127.0.0.1")))}


def _free_ports(wanted: dict[str, int], rest: list[str]) -> dict[str, int]:
    """The wanted port where it is free, so that `shadowlane check` finds the hub unaided."""
    ports = {}
    # Below the ephemeral range, where an outgoing connection could take one before it is bound.
    others = iter(random.sample(range(10_000, 32_000), 1000))
    with contextlib.ExitStack() as held:
        for name in (*wanted, *rest):
            for port in itertools.chain([wanted[name]] if name in wanted else [], others):
                with contextlib.suppress(OSError):
                    held.enter_context(socket.create_server(("127.0.0.1", port)))
                    ports[name] = port
                    break
            else:
                raise ShadowlaneError("the demo found no free port on 127.0.0.1")
    return ports


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
