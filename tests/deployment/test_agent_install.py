"""The two distributions describe the same code. `.ci/try-agent` installs them."""

import tomllib

from packaging.requirements import Requirement

from harness.processes import ROOT

FULL = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
AGENT = tomllib.loads((ROOT / "deploy/agent/pyproject.toml").read_text())["project"]


def test_both_have_one_version_and_one_plugin():
    for key in ("version", "requires-python", "license", "entry-points"):
        assert AGENT[key] == FULL[key]


def test_the_full_install_has_all_that_the_agent_needs():
    agent, full = ({Requirement(line).name for line in p["dependencies"]} for p in (AGENT, FULL))
    assert agent <= full
