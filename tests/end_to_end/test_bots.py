"""A bot's replies through a library's object, from the live call to the review list."""

import pytest

from harness.service import Service

pytestmark = pytest.mark.slow

MODULE = "tests.end_to_end.replying_bot"


@pytest.mark.parametrize(
    ("changes", "review"),
    [
        ({}, []),
        ({"REPLY": "blorp zxq"}, ["stand_in_changed:message.set_payload"]),
        ({"ROOM": "1"}, ["stand_in_changed:message.add_header"]),
    ],
)
def test_only_a_bot_that_replies_otherwise_waits_for_a_person(processes, changes, review):
    service = Service(processes)
    for side, own in (("candidate", changes), ("control", {})):
        port, env = service.ports[side], service.agent_env(side) | own
        processes.python("-m", "dryrun", MODULE, "--port", port, env=env).wait_for_port(port)
    service.start("worker", "hub")
    live = service.agent_env("primary") | {"SHADOWLANE_MAX_FLUSH_MS": "60000"}
    processes.python("-m", MODULE, 5, env=live)
    assert service.settle(5)["compared"] == 5
    assert [item["key"] for item in service.verdict()["review"]] == review
