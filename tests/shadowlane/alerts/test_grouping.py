"""What fires and what each receiver is told, on a clock that the tests move."""

from hypothesis import given, strategies as st

from shadowlane.alerts._mailing import LOST_AFTER_SECONDS, _note_failed, due, note_delivered
from shadowlane.alerts._watching import update
from shadowlane.alerts.records import Alert, Failure, Mailbox, Watched
from tests.shadowlane.alerts.rig import config_of, receiver


class Clocked:
    def __init__(self, kind="slack", keys=None, **alerts):
        self.config = config_of(
            receiver(kind, "http://127.0.0.1:1", **keys or {}),
            alerts={"resolve_after": 0, "group_interval": 0} | alerts,
            redact={"patterns": [r"ACCT-\d+"]},
        )
        self.watched, self.mailbox, self.now = Watched(), Mailbox(), 1e6

    def look(self, *alerts, later=10):
        self.now += later
        update(self.watched, {"test": list(alerts)}, self.config, self.now)
        settings = self.config.alerts
        return due(self.mailbox, self.watched.firing, settings.receivers[0], settings, self.now)

    def told(self, *alerts, later=10):
        """The keys that fired and those that resolved, if a message was sent."""
        if self.look(*alerts, later=later) is None:
            return None
        delivery = self.mailbox.delivery
        note_delivered(self.mailbox, delivery, self.config.alerts, self.now)
        return tuple(
            [each.alert.key for each in part] for part in (delivery.firing, delivery.resolved)
        )

    def give_up(self):
        failure = Failure(self.now, "on-call", "slack", "", "HTTP 400", 1, gave_up=True)
        _note_failed(self.mailbox, self.mailbox.delivery, self.config.alerts, failure)


def alert(key, severity="warning", kind="write_finding", **fields):
    return Alert(kind, key, fields.pop("title", key), severity, **fields)


def test_an_alert_is_sent_once_however_long_it_lasts_and_however_its_counts_change():
    clocked = Clocked()
    sent = [clocked.told(alert("a", detail=f"{n} times"), later=600) for n in range(1000)]
    assert list(filter(None, sent)) == [(["a"], [])]
    assert clocked.told() == ([], ["a"])


def test_news_within_the_group_interval_goes_in_one_message_with_the_gravest_first():
    clocked = Clocked(group_interval=60)
    assert clocked.told(alert("a")) == (["a"], [])
    assert clocked.told(alert("b")) is None
    assert clocked.told(alert("b"), alert("c", "critical"), later=50) == (["c", "b"], ["a"])


def test_a_condition_that_flaps_stays_one_alert():
    clocked = Clocked(resolve_after=120)
    sent = [clocked.told(*[alert("a")] * (n % 2)) for n in range(1, 100)]
    assert list(filter(None, sent)) == [(["a"], [])]
    assert [clocked.told(), clocked.told(later=120)] == [None, ([], ["a"])]


def test_an_alert_with_a_delay_must_hold_without_a_break():
    clocked, slow = Clocked(), alert("a", after=300)
    assert [clocked.told(slow), clocked.told(later=200), clocked.told(slow, later=200)] == [
        None
    ] * 3
    assert clocked.told(slow, later=300) == (["a"], [])


def test_past_the_cap_one_alert_stands_for_the_rest_and_reordering_sends_nothing():
    clocked, many = Clocked(max_per_kind=3), [alert(f"k{n}") for n in range(1000)]
    assert clocked.told(*many) == (["k0", "k1", "k2", "(more)"], [])
    assert clocked.watched.firing[-1].alert.title.startswith("997 more write_finding alerts")
    assert clocked.told(*reversed(many)) is None


def test_a_critical_alert_past_the_cap_is_still_sent_as_critical():
    clocked, many = Clocked(max_per_kind=1), [alert("a"), alert("b")]
    clocked.told(*many)
    assert clocked.told(*many, alert("c", "critical"))[0] == ["(more)"]
    assert "critical" in {each.alert.severity for each in clocked.mailbox.told.values()}


def test_a_condition_that_cannot_be_evaluated_resolves_nothing():
    clocked = Clocked()
    clocked.told(alert("a"))
    update(clocked.watched, {"test": None}, clocked.config, clocked.now + 999)
    assert [each.alert.key for each in clocked.watched.firing] == ["a"]


def test_a_receiver_hears_only_its_kinds_and_severities():
    clocked = Clocked(keys={"kinds": "verdict", "min_severity": "warning"})
    alerts = alert("a", "critical"), alert("b", "info", "verdict"), alert("c", kind="verdict")
    assert clocked.told(*alerts) == (["c"], [])


def test_alertmanager_hears_again_every_minute_and_others_when_asked():
    for clocked, period in ((Clocked("alertmanager"), 60), (Clocked(repeat="4h"), 14400)):
        clocked.told(alert("a"))
        assert clocked.told(alert("a"), later=period - 1) is None
        assert clocked.told(alert("a"), later=1) == (["a"], [])


def test_a_delivery_whose_job_was_lost_is_enqueued_again_under_its_id():
    clocked = Clocked()
    first = clocked.look(alert("a"))
    assert clocked.look() is None
    assert clocked.look(later=LOST_AFTER_SECONDS) == first


def test_text_is_redacted_bounded_and_on_one_line():
    clocked = Clocked()
    text = "ada@example.com ACCT-77\n\x1b[31m\u202e sk-" + "k" * 30 + " " + "x" * 5000
    clocked.look(alert(text, detail=text, facts={"by": text}))
    stored = clocked.mailbox.to_json().decode()
    assert not any(bad in stored for bad in ("ada@", "ACCT", "sk-k", "\\n", "\\u001b", "\u202e"))
    assert len(stored) < 2000


@given(st.lists(st.tuples(st.sets(st.sampled_from("abcde")), st.integers(1, 100)), max_size=30))
def test_a_receiver_hears_fire_and_resolve_by_turns_and_is_left_with_nothing_open(steps):
    clocked, open_alerts = Clocked(group_interval=60, resolve_after=30, max_per_kind=2), set()
    for keys, later in [*steps, (set(), 100), (set(), 100)]:
        fired, resolved = clocked.told(*map(alert, sorted(keys)), later=later) or ([], [])
        assert not open_alerts & set(fired)
        assert open_alerts >= set(resolved)
        open_alerts = (open_alerts | set(fired)) - set(resolved)
    assert not open_alerts


def test_a_new_critical_alert_ends_a_receivers_rest_and_one_that_was_tried_does_not():
    clocked, first = Clocked(), alert("a", "critical")
    clocked.look(first)
    clocked.give_up()
    assert clocked.look(first, alert("b")) is None
    assert clocked.told(first, alert("c", "critical")) == (["c", "a"], [])


_STEP = st.tuples(
    st.sets(st.sampled_from("abc")),
    st.integers(1, 100),
    st.sampled_from(["take", "hang", "refuse"]),
)


@given(st.lists(_STEP, max_size=20))
def test_every_critical_alert_is_delivered_or_given_up_however_briefly_it_fires(steps):
    clocked, owed, before = Clocked(group_interval=60), set(), set()
    for keys, later, receiver_does in [*steps, *[(set(), 400, "take")] * 4]:
        clocked.look(*(alert(key, "critical") for key in keys), later=later)
        owed |= keys - before
        before, delivery = keys, clocked.mailbox.delivery
        if delivery and receiver_does != "hang":
            owed -= {each.alert.key for each in delivery.firing}
            if receiver_does == "take":
                note_delivered(clocked.mailbox, delivery, clocked.config.alerts, clocked.now)
            else:
                clocked.give_up()
        owed -= {each.alert.key for each in clocked.mailbox.told.values()}
    assert not owed
    assert not (clocked.mailbox.told or clocked.mailbox.owed or clocked.mailbox.unsure)
