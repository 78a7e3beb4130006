import pytest

from diffing import Check, Verdict
from harness.catalogue.pacing import PacedClock
from harness.catalogue.traffic import Entry, first_decision
from shadow_core.config.mirror import MirrorConfig
from shadow_core.config.policy import GateConfig
from shadowlane.pacing.forecast import Rates, forecast
from shadowlane.pacing.plan import Intake, planned_rate

DAY = GateConfig(min_duration="24h")


def waiting(needed, estimate=0.0):
    check = Check("extra_effects", "wait", estimate, limit=0.05, n=500, needed=needed)
    return Verdict("wait", "", compared=500, conversations=500, checks=[check], needed=needed)


def per_hour(verdict, hours=0, open=0, chosen=500, gate=DAY):
    return planned_rate(verdict, Intake(hours * 3600, open, chosen), gate) * 3600


def test_what_is_needed_is_spread_over_the_time_that_is_left():
    assert per_hour(waiting(2400)) == pytest.approx(110)
    assert per_hour(waiting(2400), hours=12) == pytest.approx(220)
    assert per_hour(waiting(2400), hours=30) > 100_000


def test_open_conversations_are_not_asked_for_again_and_polls_are_made_up_for():
    assert per_hour(waiting(1000), hours=30, open=1200, chosen=1700) == pytest.approx(10)
    assert per_hour(waiting(2400), chosen=5450) == pytest.approx(1100)


def test_an_equal_candidate_passes_after_a_day_on_a_small_share_of_it():
    clock, entry = PacedClock(DAY, 0), Entry("equal", config={"gate": {"min_duration": "24h"}})
    assert first_decision(entry, 0, 1000, clock).verdict == "pass"
    assert 24 <= clock.now / 3600 < 26 and clock.chosen < 0.03 * clock.offered


def test_a_pass_trickles_and_a_fail_stops():
    assert per_hour(Verdict("pass", "", conversations=500)) == pytest.approx(10)
    assert per_hour(Verdict("fail", "")) == 0


def test_a_wait_with_no_estimate_still_gets_traffic():
    assert per_hour(waiting(None), gate=GateConfig()) == pytest.approx(200)


@pytest.mark.parametrize(
    ("verdict", "cost", "note"),
    [
        (waiting(360), 0.001, "about 2h and $7.20, for gate.min_duration"),
        (waiting(3600), 0.001, "about 10.2h and $36.60, for 3,600 more conversations"),
        (waiting(360, 0.2), 0.001, "about 1.2h and $4.20, for 360 more conversations"),
        (waiting(None), None, "at least 2h and 720,000 tokens (not every model has a known price)"),
    ],
)
def test_a_wait_gives_the_condition_that_is_furthest_off(verdict, cost, note):
    forecast(verdict, Intake(3600), Rates(0.1, 100, cost), 3 * 3600, 600)
    assert note in verdict.notes[0]
    assert verdict.tokens_needed == verdict.seconds_needed * 100


def test_auto_is_read_as_typed_and_a_slip_is_named():
    assert MirrorConfig(sample=" Auto", max_sample="10%").share == 0.1
    with pytest.raises(ValueError, match="25%, or auto"):
        MirrorConfig(sample="automatic")
