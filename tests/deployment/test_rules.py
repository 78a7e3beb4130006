import pytest
import yaml

from harness.processes import ROOT
from tests.deployment.tools import DEPLOY, output


def rules_of(name):
    groups = yaml.safe_load((DEPLOY / "prometheus" / f"{name}.rules.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


@pytest.mark.parametrize("name", ["service", "rollout"])
def test_promtool_sees_every_rule_both_fire_and_stay_quiet(program, name):
    path = DEPLOY / "prometheus" / f"{name}.test.yml"
    assert "SUCCESS" in output(program("promtool"), "test", "rules", path)
    tried = {
        (check["alertname"], "exp_alerts" in check)
        for test in yaml.safe_load(path.read_text())["tests"]
        for check in test["alert_rule_test"]
    }
    assert tried == {(rule["alert"], fires) for rule in rules_of(name) for fires in (True, False)}


def test_the_operations_page_explains_every_rule():
    page = (ROOT / "docs/guides/operations.md").read_text()
    rules = rules_of("service") + rules_of("rollout")
    assert [rule["alert"] for rule in rules if f"`{rule['alert']}`" not in page] == []
