import pytest
import typer
import yaml
from typer.testing import CliRunner

from shadow_core.errors import ConfigError
from shadowlane.alerts.commands import register
from tests.shadowlane.alerts.rig import Inbox, receiver, settings


@pytest.fixture
def alerts_test(tmp_path):
    def run(receivers, *options):
        app, path = typer.Typer(), tmp_path / "shadowlane.yaml"
        register(app)
        path.write_text(yaml.safe_dump(settings(*receivers)))
        arguments = ["alerts", "test", "-c", str(path), *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run


def test_every_receiver_gets_one_whatever_its_filters_and_without_redis(alerts_test, inbox):
    kinds = "webhook", "slack", "alertmanager", "pagerduty", "feishu"
    done = alerts_test([receiver(kind, inbox.url, min_severity="critical") for kind in kinds])
    assert (done.exit_code, done.output.count(": delivered")) == (0, 5)
    assert [b"A test alert" in each.body for each in inbox.received] == [True] * 5


def test_one_failure_is_status_1_and_the_others_are_still_tried(alerts_test, inbox):
    with Inbox() as gone:
        gone.default = (404, b"no_service")
        done = alerts_test([receiver("slack", gone.url), receiver("webhook", inbox.url)])
    assert done.output == "slack: failed: HTTP 404 no_service\nwebhook: delivered\n"
    assert done.exit_code == 1


def test_the_test_alert_can_be_resolved_at_one_receiver(alerts_test, inbox):
    receivers = [receiver("pagerduty", inbox.url), receiver("slack", inbox.url)]
    alerts_test(receivers, "--receiver", "pagerduty")
    alerts_test(receivers, "--receiver", "pagerduty", "--resolve")
    trigger, resolve = (each.json for each in inbox.received)
    assert (resolve["event_action"], resolve["dedup_key"]) == ("resolve", trigger["dedup_key"])


def test_no_receiver_is_an_error(alerts_test, inbox):
    with pytest.raises(ConfigError, match=r"has no alerts\.receivers"):
        alerts_test([])
    with pytest.raises(ConfigError, match="use one of slack"):
        alerts_test([receiver("slack", inbox.url)], "--receiver", "chat")
