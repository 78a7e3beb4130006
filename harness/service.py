"""The whole service as separate processes, in front of agents that a test supplies."""

import re
import uuid

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from harness.processes import free_port, run_cli, wait_for

QUICK = {"handshake_every": 0.2, "conversation_idle": 0.5, "reclaim_after": 3, "drain": 10}


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both else value
    return result


class Service:
    """
    service = Service(processes, tools={...})       # any config keys; reserves the ports
    service.agents("module:app")                    # primary, candidate and control, by uvicorn
    service.start()                                 # gateway, worker and hub (and "jobs" if asked)
    service.client.post("/chat", json=...)          # through the gateway
    service.settle(1)                               # until that many requests are accounted for
    """

    def __init__(self, processes, *, redis_url=None, token=None, control=True, **config):
        self.processes = processes
        self.valkey = None
        self.ports = {
            name: free_port()
            for name in ("gateway", "admin", "hub", "redis", "primary", "candidate", "control")
        }
        if redis_url is None:
            self.valkey = processes.valkey(self.ports["redis"])
        sides = ["primary", "candidate", *(["control"] if control else [])]
        defaults = {side: {"url": self.url(side)} for side in sides} | {
            "name": f"agent-{uuid.uuid4().hex[:8]}",
            "redis_url": f"redis://{self.listen('redis')}/0" if self.valkey else redis_url,
            "gateway": {"listen": self.listen("gateway"), "admin_listen": self.listen("admin")},
            "hub": {"listen": self.listen("hub")},
            "worker": QUICK,
            # The agents note each real write in a file, and the wall would hide one that ran.
            "wall": {"required": False},
        }
        self.config = merged(defaults, config)
        self.config_path = self.write_config()
        self.env = {"SHADOWLANE_HUB": self.url("hub")}
        self.env |= {"SHADOWLANE_TOKEN": token} if token else {}
        self.roles = {}
        self.agent_processes = {}
        self.client = httpx.Client(base_url=self.url("gateway"), timeout=120)
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self.hub = httpx.Client(base_url=self.url("hub"), headers=headers, timeout=60)

    def listen(self, name):
        return f"127.0.0.1:{self.ports[name]}"

    def url(self, name):
        return f"http://{self.listen(name)}"

    def write_config(self, **changes):
        """A config file with `changes`, such as a second gateway's ports."""
        path = self.processes.folder / f"shadowlane-{uuid.uuid4().hex[:8]}.yaml"
        path.write_text(yaml.safe_dump(merged(self.config, changes)))
        return path

    def agent_env(self, side):
        return self.env | {
            "SHADOWLANE_MODE": "live" if side == "primary" else "shadow",
            "SHADOWLANE_VERSION": "v2" if side == "candidate" else "v1",
        }

    def agent(self, side, app, env=None):
        """Start one agent, without waiting for it."""
        environment = self.agent_env(side) | (env or {})
        self.agent_processes[side] = self.processes.asgi(app, self.ports[side], environment)
        return self.agent_processes[side]

    def agents(self, app, env=None, **env_by_side):
        for side in ("primary", "candidate", "control"):
            if side in self.config:
                self.agent(side, app, (env or {}) | env_by_side.get(side, {}))
        return self

    def role(self, name, config_path=None):
        """Start one role, without waiting for it."""
        path = config_path or self.config_path
        self.roles[name] = self.processes.shadowlane(name, "-c", path, env=self.env)
        return self.roles[name]

    def start(self, *roles):
        for name in roles or ("gateway", "worker", "hub"):
            self.role(name)
        for name, process in (self.roles | self.agent_processes).items():
            if name in self.ports:
                process.wait_for_port(self.ports[name])
        return self

    def get(self, path, **query):
        return self.hub.get(path, params=query).raise_for_status().json()

    def cli(self, *arguments):
        return run_cli(*arguments, env=self.env, cwd=self.processes.folder)

    def ledger(self):
        return self.get("/v1/status")["requests"]

    def verdict(self):
        return self.get("/v1/verdict")

    def wait_for_reason(self, pattern):
        return wait_for(lambda: re.search(pattern, (v := self.verdict())["reason"]) and v, 90, 0.2)

    def settle(self, seen, timeout=150):
        """The ledger, once `seen` requests are compared or skipped."""

        def settled():
            ledger = self.ledger()
            return ledger["seen"] >= seen and not ledger["pending"] and ledger

        try:
            return wait_for(settled, timeout, 0.2)
        except TimeoutError:
            logs = "\n".join(process.output[-2000:] for process in self.processes.started)
            raise TimeoutError(f"{self.ledger()}\n{logs}") from None

    def comparisons(self):
        """Every stored comparison of the current pair in full, the oldest first."""
        listed = self.get("/v1/comparisons", limit=1000)["comparisons"]
        return [self.get(f"/v1/comparisons/{each['id']}") for each in reversed(listed)]

    def metric(self, name, **labels):
        """The sum of the hub's samples that have these labels."""
        families = text_string_to_metric_families(self.hub.get("/metrics").raise_for_status().text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )
