import subprocess

import pytest
import yaml

from tests.deployment.tools import DEPLOY


@pytest.mark.parametrize(("head", "status"), [("shop/agent", 0), ("other/agent", 1), ("", 1)])
def test_the_backtest_of_a_fork_fails_before_anything_is_checked_out(head, status):
    workflow = yaml.safe_load((DEPLOY / "github" / "shadowlane-backtest.yml").read_text())
    job = workflow["jobs"]["backtest"]
    assert "if" not in job  # a skipped job counts as a success
    env = {"HEAD_REPOSITORY": head, "GITHUB_REPOSITORY": "shop/agent"}
    assert subprocess.run(["sh", "-ec", job["steps"][0]["run"]], env=env).returncode == status
