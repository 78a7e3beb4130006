import time

import pytest

from harness.processes import free_port, wait_for
from tests.end_to_end.chaos.rig import SCALE

pytestmark = pytest.mark.slow


def restart_once_working(rig, end):
    wait_for(lambda: '"compared"' in rig.roles["worker"].output)
    end(rig.roles["worker"])
    rig.role("worker")


def test_a_worker_killed_mid_replay_again_and_again(make_rig):
    kills = round(3 * SCALE)
    rig = make_rig({"REPLAY_SECONDS": "0.3"}, worker={"max_attempts": kills + 1})
    with rig.load():
        for _ in range(kills):
            restart_once_working(rig, lambda worker: worker.kill())
    assert rig.verify("worker killed repeatedly")["skipped"] == {}


def test_the_hub_down(rig):
    with rig.load():
        rig.roles["hub"].kill()
        rig.hold(4)
        rig.role("hub").wait_for_port(rig.ports["hub"])
    assert rig.verify("hub down")["skipped"].keys() <= {"no_primary_run"}


def test_a_rolling_restart_of_every_role(rig):
    ports = [rig.ports["gateway"], free_port()]
    listeners = {"listen": f"127.0.0.1:{ports[1]}", "admin_listen": f"127.0.0.1:{free_port()}"}
    configs = [rig.config_path, rig.write_config(gateway=listeners)]
    urls = rig.gateways = [f"http://127.0.0.1:{port}" for port in ports]
    gateways = [rig.roles["gateway"], rig.role("gateway", configs[1]).wait_for_port(ports[1])]
    rig.role("jobs")
    with rig.load():
        for index, gateway in enumerate(gateways):
            rig.gateways = [urls[1 - index]]  # as a load balancer would take it out first
            time.sleep(0.2)
            assert gateway.stop() == 0
            rig.role("gateway", configs[index]).wait_for_port(ports[index])
            rig.gateways = urls
            rig.serve_more()
        restart_once_working(rig, lambda worker: worker.stop())
        wait_for(lambda: '"started"' in rig.roles["jobs"].output)
        for role in ("jobs", "hub"):
            assert rig.roles[role].stop() == 0
            rig.role(role)
        rig.roles["hub"].wait_for_port(rig.ports["hub"])
    assert rig.verify("rolling restart")["skipped"].keys() <= {"no_primary_run"}
