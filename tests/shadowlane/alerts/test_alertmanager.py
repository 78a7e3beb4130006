import time
from dataclasses import replace

import pytest
import yaml

from harness.processes import free_port
from tests.shadowlane.alerts.rig import config_of, deliver, firing, receiver


async def test_an_alert_fires_and_resolves_through_a_real_alertmanager(inbox, processes, program):
    route = {"receiver": "team", "group_wait": "0s", "group_interval": "200ms"}
    team = {"name": "team", "webhook_configs": [{"url": inbox.url, "send_resolved": True}]}
    path, port = processes.folder / "alertmanager.yml", free_port()
    path.write_text(yaml.safe_dump({"route": route, "receivers": [team]}))
    processes.start(
        program("prometheus-alertmanager"),
        *(f"--config.file={path}", f"--storage.path={processes.folder}"),
        *(f"--web.listen-address=127.0.0.1:{port}", "--cluster.listen-address="),
    ).wait_for_port(port)
    config = config_of(receiver("alertmanager", f"http://127.0.0.1:{port}", labels={"team": "ai"}))
    alert = replace(firing(), since=time.time() - 5)

    await deliver(config, [alert], at=time.time())
    (fired,) = inbox.wait(1)[0].json["alerts"]
    assert fired["status"] == "firing"
    assert fired["labels"] == {
        "alertname": "ShadowlaneWriteFinding",
        "agent": "support-agent",
        "severity": "critical",
        "alert_id": alert.id,
        "team": "ai",
    }
    assert fired["annotations"]["summary"] == "v8: extra refund"
    assert fired["generatorURL"] == "https://shadowlane.example.com/comparisons/5f2c9a"

    await deliver(config, resolved=[alert], at=time.time())
    (resolved,) = inbox.wait(2)[1].json["alerts"]
    assert (resolved["status"], resolved["fingerprint"]) == ("resolved", fired["fingerprint"])


@pytest.mark.parametrize("path", ["/am", "/am/", "/am/api/v2/alerts"])
async def test_the_url_may_be_the_base_or_the_endpoint(inbox, path):
    await deliver(config_of(receiver("alertmanager", inbox.base + path)), [firing()])
    assert inbox.received[0].path == "/am/api/v2/alerts"
