import collections
import itertools
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.processes import free_port, wait_for
from harness.service import Service

TOKEN = "canary-token"
LOOSE = dict.fromkeys(("missing_effects", "changed_effects", "extra_effects", "errors"), 0.3)
STAGES = [
    {"kind": "shadow", "min_traffic": 5},
    {"kind": "read-only", "share": "50%", "advance": "approval"},
    "25%",
    {"share": "50%", "min_traffic": 50},
    "100%",
]


class Deployment(Service):
    """Four agents, two gateways and two job runners on one Redis."""

    def __init__(self, processes, redis_url):
        ports = {name: free_port() for name in ("canary", "second", "second_admin")}
        super().__init__(
            processes,
            redis_url=redis_url,
            token=TOKEN,
            candidate={"headers": {"Authorization": "the replays' own"}},
            mirror={"conversation": "header:X-Conversation-Id"},
            worker={"conversation_idle": 1},
            gate={"min_compared": 20, "limits": LOOSE | {"runaways": 0.3, "tokens": 2, "turns": 2}},
            alerts={"every": 1},
            canary={
                "url": f"http://127.0.0.1:{ports['canary']}",
                "stages": STAGES,
                "min_duration": 0,
                "min_traffic": 10,
                "step_every": 0.4,
                "handover": 0,
                "bound": {"plus": 0.4},
                "limits": {"latency": "off"},
                "outcomes": {"rating": {"min": 1, "max": 5}},
            },
        )
        self.ports |= ports
        self.orders = itertools.count()
        self.writes = processes.folder / "ledger"
        for side in ("primary", "candidate", "control", "canary"):
            self.deploy(side)
        listen = {"listen": self.listen("second"), "admin_listen": self.listen("second_admin")}
        second = self.role("gateway", self.write_config(gateway=listen))
        self.start("gateway", "worker", "hub", "jobs", "jobs")
        second.wait_for_port(self.ports["second"])
        self.gateways = [self.client, httpx.Client(base_url=self.url("second"), timeout=120)]

    def deploy(self, side, **env):
        if running := self.agent_processes.get(side):
            running.kill()
        live = {"SHADOWLANE_MODE": "live", "SHADOWLANE_VERSION": "v2"} if side == "canary" else {}
        files = {"LEDGER": str(self.writes), "MISCHIEF": str(self.processes.folder / side)}
        return self.agent(side, "tests.shadowlane.canary.agent:app", live | files | env)

    def misbehave(self, side, mischief):
        (self.processes.folder / side).write_text(mischief)

    def ask(self, conversation, gateway=0, **body):
        headers = {"x-conversation-id": conversation, "authorization": "the user's"}
        body["order"] = f"order-{next(self.orders)}"
        return self.gateways[gateway].post("/chat", json=body, headers=headers)

    def talk(self, _=None):
        """One conversation over both gateways. One in four asks for a refund."""
        number = next(self.orders)
        return [self.ask(f"c{number}", gateway, refund=number % 4 == 0) for gateway in (0, 1)]

    def load_until(self, condition, rated=False):
        responses, talks = [], []
        with ThreadPoolExecutor(4) as pool:

            def load():
                # Those of the round before, of which the hub has heard by now.
                for talk in talks if rated else ():
                    if run := talk[0].headers.get("x-shadowlane-run"):
                        outcome = {"name": "rating", "value": 4, "run": run}
                        self.hub.post("/v1/outcomes", json=outcome).raise_for_status()
                talks[:] = pool.map(self.talk, range(12))
                responses.extend(itertools.chain(*talks))
                return condition()

            wait_for(load, 150, what=condition)
        return responses

    def canary(self):
        return self.get("/v1/canary")

    def status(self):
        return self.canary()["rollout"]["status"]

    def act(self, action, **body):
        return self.hub.post(f"/v1/canary/{action}", json=body)

    def wait_for_pass(self):
        self.load_until(lambda: self.verdict()["verdict"] == "pass")

    def assert_each_write_was_live_and_single(self):
        rows = [line.split() for line in self.writes.read_text().splitlines()]
        assert {mode for mode, _, _ in rows} == {"live"}
        assert set(collections.Counter(order for _, _, order in rows).values()) == {1}


@pytest.fixture(scope="module")
def deployment(module_processes, redis_url):
    return Deployment(module_processes, redis_url)
