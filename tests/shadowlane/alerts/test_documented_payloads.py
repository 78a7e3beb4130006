import json

import pytest

from harness.processes import ROOT
from tests.shadowlane.alerts.rig import STARTED, config_of, deliver, firing, receiver

SHOWN = json.loads((ROOT / "examples/alert_payloads.json").read_text())


@pytest.mark.parametrize("kind", ["webhook", "slack", "alertmanager", "pagerduty", "feishu"])
async def test_the_examples_show_what_is_sent(inbox, monkeypatch, kind):
    monkeypatch.setattr("time.time", lambda: STARTED + 10)
    keys = {"secret": "example"} if kind == "feishu" else {}
    await deliver(config_of(receiver(kind, inbox.url, **keys)), [firing()])
    assert inbox.received[0].json == SHOWN[kind]
