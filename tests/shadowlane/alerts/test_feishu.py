import base64
import hashlib
import hmac
import time

import pytest

from shadowlane.alerts._sending import DeliveryError
from tests.shadowlane.alerts.rig import HOSTILE, config_of, deliver, firing, largest, receiver


async def test_the_signature_is_keyed_by_the_time_and_the_secret(inbox):
    await deliver(config_of(receiver("feishu", inbox.url, secret="bot-secret")), [firing()])
    body = inbox.received[0].json
    digest = hmac.new(body["timestamp"].encode() + b"\nbot-secret", digestmod=hashlib.sha256)
    assert base64.b64decode(body["sign"]) == digest.digest()
    assert abs(int(body["timestamp"]) - time.time()) < 3600


async def test_users_text_is_plain_and_a_bot_without_a_secret_gets_no_signature(inbox):
    await deliver(config_of(receiver("feishu", inbox.url)), [firing(title=HOSTILE)])
    body = inbox.received[0].json
    text = body["card"]["elements"][0]["text"]
    assert set(body) == {"msg_type", "card"}
    assert text["tag"] == "plain_text"
    assert HOSTILE in text["content"]


async def test_the_largest_message_is_under_twenty_kilobytes(inbox):
    await deliver(config_of(receiver("feishu", inbox.url, secret="s")), largest(30))
    assert len(inbox.received[0].body) < 20_000
    last = inbox.received[0].json["card"]["elements"][-1]["actions"][0]
    assert last["text"]["content"] == "28 more in the console"


@pytest.mark.parametrize(
    ("reply", "said", "lasting"),
    [
        (b'{"code":19021,"msg":"sign match fail"}', "code 19021: sign match fail", True),
        (b'{"code":11232,"msg":"frequency limited"}', "code 11232", False),
        (b'{"code":9499,"msg":"too many request"}', "code 9499", False),
        (b"<html>Sign in</html>", "has no `code`", True),
        (b'"code"', "has no `code`", True),
    ],
)
async def test_a_refusal_under_status_200_is_a_failure(inbox, reply, said, lasting):
    inbox.default = (200, reply)
    with pytest.raises(DeliveryError, match=said) as raised:
        await deliver(config_of(receiver("feishu", inbox.url)), [firing()])
    assert raised.value.lasting == lasting
