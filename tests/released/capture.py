"""`python -m tests.released.capture format-N` stores what this release writes, for later ones."""

import gzip
import json
import random
import sys
import tempfile
from pathlib import Path

import redis
import yaml

from dryrun.testing import ScriptedModel
from dryrun.testing._dry_run import DryRun
from harness.processes import Processes, wait_for
from shadowlane._demo._model import reply_to
from shadowlane._demo._traffic import talk
from tests.deployment.test_dashboards import start_the_demo
from tests.released import snapshot, taped_agent
from tests.shadowlane.alerts.rig import Inbox
from tests.shadowlane.judge.judges import fair

ROUTES = "findings comparisons effects pairs actions alerts drills smoke cases/results canary"


def use_every_feature(service, folder):
    rng = random.Random(1)

    def send(count):
        for _ in range(count):
            talk(service.client, rng)

    send(20)
    service.settle(20)
    service.cli("accept", "missing_call:get_order", "--note", "intended").check_returncode()
    examples = service.get("/v1/comparisons", limit=2, differing=True)["comparisons"]
    service.cli("cases", "export", *(each["id"] for each in examples)).check_returncode()
    (service.processes.folder / "cases").rename(folder / "cases")
    (service.processes.folder / "cases").symlink_to(folder / "cases")
    files = ("--save-baseline", folder / "baseline.json", "--runs", folder / "runs.jsonl")
    service.cli("cases", "run", "cases", "-c", service.config_path, "-n", 1, "--report", *files)
    service.role("jobs")
    service.hub.post("/v1/canary/start", json={"force": True}).raise_for_status()
    send(8)
    wait_for(lambda: service.get("/v1/smoke")["results"] and service.get("/v1/alerts")["firing"])
    service.hub.post("/v1/canary/rollback", json={"note": "enough"}).raise_for_status()
    service.settle(28)
    for role in ("jobs", "worker"):
        service.roles[role].stop()
    send(2)
    wait_for(lambda: service.ledger()["pending"] >= 2)
    service.agent_processes["primary"].stop()
    service.roles["gateway"].stop()


def main(folder):
    folder.mkdir()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Processes(scratch) as processes,
        ScriptedModel(default=reply_to) as model,
        ScriptedModel(default=fair) as judge,
        Inbox() as inbox,
    ):
        service = start_the_demo(processes, model, judge, inbox)
        use_every_feature(service, folder)
        paths = [f"/v1/{route}" for route in ROUTES.split()]
        paths += [f"/v1/comparisons/{each['id']}" for each in service.comparisons()[:3]]
        client = redis.Redis(port=service.ports["redis"], protocol=2)
        stored = {
            "commands": list(snapshot.dump(client, service.config["name"])),
            "answers": {path: service.get(path) for path in paths},
            "checks": service.verdict()["checks"],
        }
    (folder / "redis.json.gz").write_bytes(gzip.compress(json.dumps(stored).encode(), mtime=0))
    config = service.config | {"smoke": {"cases": "cases"}}
    (folder / "shadowlane.yaml").write_text(yaml.safe_dump(config))
    with (
        ScriptedModel("Try Sencha.") as model,
        DryRun(cassette=folder / "cassette.yaml", record=True),
    ):
        taped_agent.ask(model.url)


if __name__ == "__main__":
    main(Path(__file__).with_name(sys.argv[1]))
