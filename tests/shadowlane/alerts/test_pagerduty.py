from tests.shadowlane.alerts.rig import ROUTING_KEY, config_of, deliver, firing, largest, receiver


async def test_each_alert_is_an_event_and_a_resolution_has_its_triggers_dedup_key(inbox):
    inbox.default = (202, b'{"status":"success"}')
    config = config_of(receiver("pagerduty", inbox.url))
    await deliver(config, [firing(), firing(key="another")])
    await deliver(config, resolved=[firing()])
    first, second, resolution = (each.json for each in inbox.received)
    assert first["event_action"] == second["event_action"] == "trigger"
    assert first["dedup_key"] != second["dedup_key"]
    assert resolution == {
        "routing_key": ROUTING_KEY,
        "dedup_key": first["dedup_key"],
        "event_action": "resolve",
    }


async def test_the_largest_event_keeps_to_the_apis_limits(inbox):
    await deliver(config_of(receiver("pagerduty", inbox.url), name="a" * 63), largest(1))
    event = inbox.received[0].json
    assert len(event["payload"]["summary"].encode()) <= 1024
    assert len(event["dedup_key"]) <= 255


def test_by_default_events_go_to_pagerduty_and_a_pass_pages_nobody():
    (paged,) = config_of({"type": "pagerduty", "routing_key": ROUTING_KEY}).alerts.receivers
    assert paged.url.get_secret_value() == "https://events.pagerduty.com/v2/enqueue"
    assert paged.min_severity == "warning"
