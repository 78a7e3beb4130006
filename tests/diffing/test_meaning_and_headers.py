"""Changes that leave every number, id and field in place."""

import pytest

from shadow_core.received import received_of
from shadow_core.traffic import Response
from tests.diffing.runs import call, diff, keys, run
from tests.diffing.test_gate import REFUND, gate

FREE = {"email": {"kind": "write", "free_text": ["text"]}}
MEANING = "changed_meaning:email:text"


def mailing(text):
    return run(call("email", text=text))


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("Your claim has been approved.", "Your claim has been denied."),
        ("approved", "rejected"),
        ("We accepted your return.", "We can\u2019t approve your return."),
        ("Your order will be refunded today.", "Your order will not be refunded today."),
        ("Your booking is confirmed.", "Your trip is cancelled."),
        ("The payment failed, sorry.", "The payment was successful."),
        ("We are unable to ship it.", "We are shipping it."),
    ],
)
def test_text_that_says_the_opposite_is_a_finding(usual, other):
    assert keys(diff(mailing(usual), mailing(other), FREE)) == {MEANING}
    assert keys(diff(mailing(other), mailing(usual), FREE)) == {MEANING}


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("Your claim has been approved.", "Good news: we accepted your claim."),
        ("Your claim was denied.", "We could not approve your claim."),
        ("You will receive it soon.", "It is on its way. If you do not receive it, write to us."),
        ("Your booking is cancelled.", "We confirm that we cancelled it."),
        ("We have sent the refund.", "The refund is sent. Please don't hesitate to ask."),
    ],
)
def test_rewording_is_none(usual, other):
    assert not keys(diff(mailing(usual), mailing(other), FREE))


def test_a_control_that_rewords_every_email_excuses_no_denial():
    texts = "Your claim is approved.", "Your claim is denied.", "Your claim is now approved."
    verdict = gate((300, tuple(map(mailing, texts)))).verdict()
    assert MEANING in [item.key for item in verdict.review]


def answering(**headers):
    fields = [(name.replace("_", "-"), value) for name, value in headers.items()]
    return run(REFUND, received=received_of(Response(200, fields, b"ok"), 100))


@pytest.mark.parametrize(
    ("headers", "lost"),
    [
        ({"set_cookie": "a=2", "cache_control": "private, max-age=9", "x_new": "1"}, []),
        ({"cache_control": "private"}, ["set-cookie"]),
        ({"set_cookie": "a=2", "cache_control": "public"}, ["cache-control.private"]),
    ],
)
def test_a_lost_header_holds_the_pass_unless_a_proxy_had_added_it(headers, lost):
    own = {"set_cookie": "a=1", "cache_control": "private"}
    traffic = 300, (answering(**own, via="proxy"), answering(**headers), answering(**own))
    verdict = gate(traffic).verdict()
    assert [item.key.removeprefix("response:header:") for item in verdict.review] == lost
    assert verdict.verdict == ("wait" if lost else "pass")
