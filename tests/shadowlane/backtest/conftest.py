import json
import sys
from collections import Counter

import pytest

from harness.order_traffic import order_batch
from harness.processes import free_port, run_cli
from harness.service import merged
from shadow_store.archive import open_archive
from shadowlane.config import load_config

COMMAND = f"{sys.executable} -m uvicorn harness.order_agent:app --port {{port}}"
AGENTS = {
    "v1": {},
    "good": {},
    "double": {"FLAW": "double"},
    "forgetful": {"FLAW": "forgetful"},
    "german": {"FLAW": "de"},
    "wordy": {"FLAW": "wordy"},
    "curious": {"FLAW": "curious"},
    "slow": {"SLEEP": "0.05"},
    "noisy-1": {"NOISE": "0.15"},
    "noisy-2": {"NOISE": "0.15"},
}


class ShadowAgents:
    """Starts each version when it is first asked for, and counts the replays on all of them."""

    def __init__(self, processes):
        self.log = processes.folder / "replays"
        self._processes, self._ports = processes, {}

    def __call__(self, version):
        if version not in self._ports:
            port = self._ports[version] = free_port()
            env = {"SHADOWLANE_MODE": "shadow", "SHADOWLANE_VERSION": version}
            env |= {"REPLAY_LOG": str(self.log)} | AGENTS[version]
            self._processes.asgi(
                "harness.order_agent:app", port, env, walled=True, allow=[self.log]
            ).wait_for_port(port)
        return f"http://127.0.0.1:{self._ports[version]}"

    def replays(self):
        return Counter(tuple(line.split()) for line in self.log.read_text().splitlines())


@pytest.fixture(scope="module")
def running_agents(module_processes):
    return ShadowAgents(module_processes)


@pytest.fixture
def agents(running_agents):
    running_agents.log.write_text("")
    return running_agents


class Project:
    def __init__(self, folder, agents):
        self.folder, self.agents = folder, agents

    def configure(self, **changes):
        config = {"name": "orders", "primary": {"url": "http://127.0.0.1:9"}, "archive": {}}
        config["data_dir"] = str(self.folder / "data")
        if "control" not in changes:
            config["control"] = {"url": self.agents("v1")}
        (self.folder / "shadowlane.yaml").write_text(json.dumps(merged(config, changes)))
        self.archive = open_archive(load_config(self.folder / "shadowlane.yaml"), to_write=True)
        return self

    def capture(self, count, **keys):
        self.archive.add(order_batch(range(count), **keys))
        return self

    def cli(self, *arguments, **env):
        return run_cli(*arguments, cwd=self.folder, env=env)

    def backtest(self, *versions, flags=()):
        done = self.cli("backtest", "--candidate", *map(self.agents, versions), "--json", *flags)
        assert done.returncode in (0, 1, 3), done.stderr
        result = json.loads(done.stdout)
        result["by_version"] = {each["candidate"]: each for each in result["candidates"]}
        verdicts = [each["verdict"] for each in result["candidates"]]
        return result | {"status": done.returncode, "verdicts": verdicts, "said": done.stderr}


@pytest.fixture
def project(tmp_path, agents, monkeypatch):
    monkeypatch.delenv("SHADOWLANE_ARCHIVE_KEY", raising=False)
    return Project(tmp_path, agents)
