import pytest

from shadow_core.config.load import parse_yaml
from shadow_core.errors import ConfigError
from shadowlane.config import Config
from tests.shadowlane.alerts.rig import SECRET, config_of, receiver

START = "name: a\nprimary: {url: 'http://p'}\ncandidate: {url: 'http://c'}\nalerts:\n  receivers:\n"


@pytest.mark.parametrize(
    ("receivers", "said"),
    [
        ("- {type: slak, url: 'http://h/hunter2'}", "did you mean `slack`"),
        ("- {type: slack}", "needs a `url`"),
        ("- {type: slack, url: 'h/hunter2'}", "not an http"),
        ("- {type: slack, url: 'http://u:hunter2/x@h'}", "not an http"),
        ("- {type: slack, url: 'http://h', secret: hunter2}", "for webhook and feishu"),
        ("- {type: webhook, url: 'http://h', secret: hunter2}", "openssl rand"),
        ("- {type: webhook, url: 'http://h'}", "openssl rand"),
        ("- {type: pagerduty}", "`routing_key`"),
        ("- {type: slack, url: 'http://h', kinds: verdicts}", "did you mean `verdict`"),
        ("- {type: slack, uri: 'http://h/hunter2'}", "did you mean `url`"),
        ("[{type: slack, url: 'http://a'}, {type: slack, url: 'http://b'}]", "`name` of its own"),
    ],
)
def test_a_mistake_is_explained_without_quoting_a_secret(receivers, said):
    with pytest.raises(ConfigError, match=said) as raised:
        parse_yaml(f"{START}    {receivers}\n", "shadowlane.yaml", Config)
    assert "alerts.receivers" in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_printing_the_config_shows_no_secret():
    config = config_of(receiver("webhook", "http://h/hunter2", headers={"X-Key": "hunter2"}))
    assert "hunter2" not in repr(config)
    assert SECRET not in repr(config)
