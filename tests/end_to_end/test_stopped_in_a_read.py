"""A POST inside a read is stopped, and holds the pass although the control makes it too."""

import pytest

from harness.processes import run_cli
from tests.dryrun.runtime.support import Sink
from tests.end_to_end.conftest import RefundService

pytestmark = pytest.mark.slow


def test_it_is_on_the_review_list_and_in_doctor_with_the_line_to_add(processes):
    with Sink() as desk:
        service = RefundService(processes)
        service.agents("tests.end_to_end.delegating_agent:app", {"DESK": desk.url}).start()
        for _ in range(3):
            service.chat()
        assert service.settled()["compared"] == 3
        assert len(desk.requests) == 3  # the primary's
    line = f"dryrun.instrument(allow=['POST {desk.url}/tickets'])"
    verdict = service.verdict()
    [item] = verdict["review"]
    assert (verdict["verdict"], item["key"]) == ("wait", "stopped_in_read:ask_billing")
    assert line in item["action"]
    done = run_cli("doctor", "-c", service.config_path, env=service.env | {"COLUMNS": "400"})
    assert (done.returncode, line in done.stdout) == (1, True), done.stdout
    assert service.cli("accept", item["key"]).returncode == 0
    assert service.verdict()["review"] == []
