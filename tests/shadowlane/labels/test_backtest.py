"""A backtest's pairs, labelled at the hub."""

import pytest

from harness.service import Service
from tests.shadowlane.backtest.conftest import agents, project, running_agents  # noqa: F401

pytestmark = pytest.mark.slow


def test_labels_at_the_hub_change_a_sent_backtests_verdict(project, processes):  # noqa: F811
    hub = Service(processes, name="orders").start("hub")
    project.configure().capture(120)
    sent = project.backtest("double", flags=["--label", "--report", "--hub", hub.url("hub")])
    key = "changed_effect:refund:amount"
    assert key in sent["candidates"][0]["labels_for"]
    place = {"backtest": sent["id"], "key": key}
    for _ in range(10):
        pair = hub.get("/v1/review/next", **place)
        paid = {s: sum(c["arguments"].get("amount", 0) for c in pair[s]["calls"]) for s in "ab"}
        label = {"id": pair["id"], "better": max(paid, key=paid.get)}
        hub.hub.post("/v1/review/labels", json=label).raise_for_status()
    verdict = hub.get(f"/v1/backtests/{sent['id']}")["candidates"][0]["verdict"]
    assert key not in [item["key"] for item in verdict["review"]]
    assert "Label them" in hub.hub.get(f"/backtests/{sent['id']}").text
