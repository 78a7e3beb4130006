import json
import re

import pytest

from harness.processes import ROOT
from tests.shadowlane.alerts.rig import STARTED, config_of, deliver, firing, receiver

PAGE = (ROOT / "docs/guides/alerts.md").read_text()


@pytest.mark.parametrize("kind", ["webhook", "slack", "alertmanager", "pagerduty", "feishu"])
async def test_the_page_shows_what_is_sent(inbox, monkeypatch, kind):
    monkeypatch.setattr("time.time", lambda: STARTED + 10)
    keys = {"secret": "example"} if kind == "feishu" else {}
    await deliver(config_of(receiver(kind, inbox.url, **keys)), [firing()])
    shown = re.search(f"### {kind}\n.*?```json\n(.*?)```", PAGE, re.DOTALL)[1]
    assert inbox.received[0].json == json.loads(shown)
