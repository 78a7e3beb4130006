"""The archive as the running service fills it."""

import contextlib
import json
import os
import socket
from unittest import mock

import pytest

from harness.order_traffic import order_batch
from harness.processes import free_port, wait_for
from harness.servers import s3_server
from harness.service import Service
from shadow_store.archive import open_archive
from shadowlane.config import load_config

pytestmark = pytest.mark.slow

APP = "harness.order_agent:app"


class Capturing(Service):
    def __init__(self, processes, candidate=True, env=None, **archive):
        settings = {"flush_every": 0.1, "tidy_every": 0.5} | archive
        super().__init__(processes, archive=settings, mirror={"conversation": "json:order"})
        if not candidate:
            del self.config["candidate"]
        self.config_path = self.write_config().rename(processes.folder / "shadowlane.yaml")
        self.env |= {"SHADOWLANE_ARCHIVE_KEY": "a key for this test"} | (env or {})
        self.sent = 0

    def send(self, count):
        for _ in range(count):
            self.sent += 1
            body = {"order": f"A-{self.sent}", "language": "en"}
            self.client.post("/chat", json=body).raise_for_status()

    def archived(self):
        """The hub's counts, once every request is written or missed."""

        def done():
            status = self.get("/v1/archive")
            return status["written"] + sum(status["missed"].values()) >= self.sent and status

        return wait_for(done, every=0.2)

    def kept(self):
        return json.loads(self.cli("archive", "--json").stdout)


def test_capture_on_s3_through_a_crash_then_backtest_into_the_console(processes):
    with s3_server("traffic") as s3:
        place = {"url": "s3://traffic/shadow/", "endpoint": s3.url}
        service = Capturing(processes, False, s3.environment, **place).agents(APP).start()
        doomed = service.roles["worker"]
        service.role("worker")
        service.send(120)
        doomed.kill()
        service.send(120)
        assert service.archived()["missed"] == {}
        assert service.settle(240)["skipped"] == {"no_candidate": 240}
        assert "no candidate" in service.verdict()["reason"]
        assert service.cli("archive", "erase", "A-7").returncode == 0
        assert service.kept()["captures"] == 239
        keys = [each["Key"] for each in s3.client().list_objects_v2(Bucket="traffic")["Contents"]]
        assert all(key.startswith(f"shadow/{service.config['name']}/") for key in keys)

        service.agent("candidate", APP).wait_for_port(service.ports["candidate"])
        done = service.cli("backtest", service.url("candidate"), "--report")
        assert done.returncode == 0, done.stdout + done.stderr
        (sent,) = service.get("/v1/backtests")["backtests"]
        assert sent["candidates"][0]["verdict"] == "pass"
        assert sent["id"] in service.hub.get("/backtests").text
        assert "Backtest against v1" in service.hub.get(f"/backtests/{sent['id']}").text
        assert service.hub.get("/backtests/000000000000").status_code == 404
        assert service.hub.post("/v1/backtests", json={"id": 5}).status_code == 400


def test_a_store_that_hangs_holds_up_no_replay_and_misses_are_counted(processes):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
        env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull}
        place = {"url": "s3://traffic", "endpoint": endpoint, "queue_bytes": "20KiB"}
        service = Capturing(processes, True, env, **place).agents(APP).start()
        service.send(40)
        assert service.settle(40)["compared"] == 40
        missed = service.metric("shadowlane_archive_missed_total", reason="queue_full")
        assert 0 < missed == 40 - service.metric("shadowlane_archive_waiting") < 40
        assert service.roles["worker"].stop(15) == 0


def test_a_disk_that_fails_and_a_candidate_that_is_away_lose_nothing(processes):
    service = Capturing(processes)
    service.agent("primary", APP)
    blocked = processes.folder / ".shadowlane" / "archive"
    blocked.parent.mkdir()
    blocked.write_text("a file where the folder should be")
    service.start().send(10)
    wait_for(lambda: service.metric("shadowlane_archive_failing"), every=0.2)
    blocked.unlink()
    assert service.archived()["problem"] is None and service.ledger()["pending"] == 10
    for side in ("candidate", "control"):
        service.agent(side, APP)
    service.settle(10)
    assert service.get("/v1/archive")["written"] == service.kept()["captures"] == 10


@pytest.mark.parametrize("allowed", [False, True])
def test_a_pass_starts_a_canary_only_if_the_config_says_so(processes, allowed):
    service = Capturing(processes)
    service.ports["canary"] = free_port()
    changes = {"canary": {"url": service.url("canary")}, "backtest": {"starts_canary": allowed}}
    service.write_config(**changes).rename(service.config_path)
    service.agent("canary", APP, {"SHADOWLANE_MODE": "live", "SHADOWLANE_VERSION": "v2"})
    service.agents(APP, candidate={"FLAW": "de"}).start().wait_for_reason("compared")
    with mock.patch.dict(os.environ, service.env), contextlib.chdir(processes.folder):
        open_archive(load_config(service.config_path)).add(order_batch(range(300)))
    meant = "changed_effect:refund:amount@rate=0.5,up=2"
    assert service.cli("backtest", "--report", "--accept", meant).returncode == 0
    started = service.hub.post("/v1/canary/start", json={})
    assert started.is_success == allowed, started.text
    assert ("pass in backtest" in started.text) == allowed
    if allowed:
        assert started.json()["rollout"]["allowed"]["argument:refund:amount|up"] >= 2
