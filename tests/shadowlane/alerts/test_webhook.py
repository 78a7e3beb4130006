import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.shadowlane.alerts.rig import SECRET, config_of, deliver, firing, receiver


async def test_the_reference_library_verifies_the_signature(inbox):
    await deliver(config_of(receiver("webhook", inbox.url)), [firing(title="v8: 退款 🙂")])
    (sent,) = inbox.received
    assert Webhook(SECRET).verify(sent.body, sent.headers)["data"]["alerts"][0]["title"] == (
        "v8: 退款 🙂"
    )
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(sent.body.replace(b"v8", b"v9"), sent.headers)


@pytest.mark.parametrize("written", [SECRET.removeprefix("whsec_"), SECRET[:-1], SECRET + "\n"])
async def test_a_secret_signs_alike_without_its_prefix_or_padding_or_with_a_newline(inbox, written):
    await deliver(config_of(receiver("webhook", inbox.url, secret=written)), [firing()])
    assert Webhook(SECRET).verify(inbox.received[0].body, inbox.received[0].headers)


async def test_a_resolution_has_the_id_of_its_alert(inbox):
    config = config_of(receiver("webhook", inbox.url))
    await deliver(config, [firing()])
    await deliver(config, resolved=[firing()])
    (fired,), (resolved,) = inbox.alerts("firing"), inbox.alerts("resolved")
    assert fired["id"] == resolved["id"]
    assert (fired["resolved_at"], resolved["resolved_at"]) == (None, "2026-12-25T10:00:10.000Z")


async def test_links_go_to_the_listener_when_there_is_no_public_url(inbox):
    config = config_of(receiver("webhook", inbox.url), hub={"listen": "0.0.0.0:8090"})
    await deliver(config, [firing()])
    assert inbox.alerts("firing")[0]["url"] == "http://localhost:8090/comparisons/5f2c9a"
