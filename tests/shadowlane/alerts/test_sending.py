import ssl
import traceback

import pytest
import trustme

from harness.processes import free_port
from shadowlane.alerts._sending import DeliveryError
from tests.shadowlane.alerts.rig import (
    HOOK_PATH,
    ROUTING_KEY,
    Inbox,
    config_of,
    deliver,
    firing,
    receiver,
)


async def failure(config):
    with pytest.raises(DeliveryError) as raised:
        await deliver(config, [firing()])
    return raised.value


@pytest.mark.parametrize(
    ("status", "lasting"), [(500, False), (429, False), (400, True), (410, True), (302, True)]
)
async def test_only_a_passing_trouble_is_worth_a_retry(inbox, status, lasting):
    inbox.default = (status, b"no")
    error = await failure(config_of(receiver("slack", inbox.url)))
    assert (str(error), error.lasting) == (f"HTTP {status} no", lasting)
    assert len(inbox.received) == 1  # a redirect is not followed


async def test_an_error_page_that_repeats_the_request_reveals_no_secret(inbox):
    page = f"{HOOK_PATH}?key=queryToken {ROUTING_KEY} headerToken \x1b[2J" + "x" * 100_000
    inbox.default = (404, page.encode())
    paged = receiver("pagerduty", f"{inbox.url}?key=queryToken", headers={"X-Key": "headerToken"})
    error = await failure(config_of(paged))
    shown = "".join(traceback.format_exception(error))
    assert inbox.received[0].headers["x-key"] == "headerToken"
    assert not any(secret in shown for secret in ("s3cret", "Token", ROUTING_KEY, "\x1b"))
    assert len(str(error)) == 300


async def test_a_receiver_that_is_down_is_named_without_its_url():
    url = f"http://user:hunter2@127.0.0.1:{free_port()}{HOOK_PATH}"
    error = await failure(config_of(receiver("slack", url)))
    shown = "".join(traceback.format_exception(error))
    assert "ConnectError" in shown
    assert not any(secret in shown for secret in ("s3cret", "hunter2"))
    assert not error.lasting


async def test_a_receiver_that_hangs_times_out(inbox):
    inbox.default = (None, b"")
    error = await failure(config_of(receiver("slack", inbox.url), alerts={"timeout": "100ms"}))
    assert str(error) == "no answer within alerts.timeout (0.1s)"


async def test_a_private_certificate_needs_its_ca_file(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Inbox(context) as inbox:
        assert "certificate" in str(await failure(config_of(receiver("slack", inbox.url))))
        missing = receiver("slack", inbox.url, ca_file=str(tmp_path / "none.pem"))
        assert "cannot load ca_file" in str(await failure(config_of(missing)))
        await deliver(
            config_of(receiver("slack", inbox.url, ca_file=str(tmp_path / "ca.pem"))), [firing()]
        )
        assert len(inbox.received) == 1
