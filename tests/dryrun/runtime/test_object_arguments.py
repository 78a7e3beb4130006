"""A change inside an object that is passed to a write is seen, or the pass says that it is not."""

import io
from email.message import EmailMessage
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.utils import make_msgid
from fractions import Fraction

import httpx
import pytest

import dryrun
from shadow_core.run import Call
from tests.diffing.runs import call, diff, run
from tests.diffing.test_gate import REFUND, gate


def mail(amount):
    message = EmailMessage()
    message["To"], message["Message-ID"] = "ann@example.com", make_msgid(domain="example.com")
    message.set_content(f"You owe us €{amount}.")
    return message


def multipart(amount):
    return MIMEMultipart(_subparts=[MIMEText(f"You owe us €{amount}.", "html", "utf-8")])


class Cart:
    def __init__(self, amount, lines=1):
        self.lines = [{"price": amount, "name": "tea"}] * lines

    def __iter__(self):
        return iter(self.lines)


@pytest.mark.parametrize(
    "make",
    [
        mail,
        multipart,
        Cart,
        lambda amount: Cart(amount, 200),
        lambda amount: io.BytesIO(b"%d" % amount),
        lambda amount: io.StringIO(str(amount)),
        lambda amount: bytearray(b"%d" % amount),
        lambda amount: Fraction(amount, 3),
        lambda amount: httpx.URL(f"https://example.com/pay/{amount}"),
    ],
)
def test_a_change_inside_it_is_a_changed_write(lane, make):
    send = dryrun.write(name="send")(lambda what: None)
    primary = lane.primary(lambda: send(make(20)))
    assert diff(primary, lane.replay(lambda: send(make(20)), primary)).effects_match
    assert not diff(primary, lane.replay(lambda: send(make(9999)), primary)).effects_match


def test_a_buffer_is_left_as_it_was(lane):
    send, buffer = dryrun.write(name="send")(lambda what: what.read()), io.BytesIO(b"abc")
    buffer.read(1)
    lane.primary(lambda: send(buffer))
    assert lane.returned == b"bc"


def test_a_pass_names_what_no_run_records():
    save = Call("checkpointer.put", {"thread_id": "t"}, "state", saves=True)
    verdict = gate((300, (run(call("email", rows="<generator>"), REFUND, save),) * 3)).verdict()
    assert verdict.verdict == "pass"
    assert any("class of email.rows" in line for line in verdict.unseen)
    assert any("checkpointer are compared by key" in line for line in verdict.unseen)
