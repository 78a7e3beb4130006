import pytest

from diffing import EvidenceTally, TrafficStatus, evidence_of
from shadow_core.config.policy import Policy
from shadow_core.run import Run, Turn
from shadow_core.wire import conversation_lines

WHOLE = ["user: hello", "assistant: hi", "user: well?"]


def tally_of(replayed):
    tally = EvidenceTally(Policy(), TrafficStatus())
    for number in range(5):
        runs = [Run(str(number), turns=[Turn()], opening=each) for each in (WHOLE, *[replayed] * 2)]
        evidence = evidence_of(*runs, tally.policy)
        assert evidence.comparison.primary.opening is None
        tally.add(evidence)
    return tally


def test_lost_history_is_said_first_and_shown_until_it_is_accepted():
    tally = tally_of(WHOLE[2:])
    assert tally.verdict().reason.startswith("history is not reaching the replay: in 5 of 5")
    assert tally.totals["history:lost"].finding.detail.splitlines()[1:] == [
        "only the primary's: user: hello",
        "only the primary's: assistant: hi",
    ]
    assert "history" not in str(tally.verdict({"history:lost"}).waiting_for)


def test_the_advice_for_lost_history_does_not_blame_the_candidate():
    [item] = tally_of(WHOLE[2:]).verdict().review
    assert "`merge`" in item.detail
    assert "candidate" not in item.action


@pytest.mark.parametrize("replayed", [WHOLE, None])
def test_the_same_or_unknown_messages_say_nothing(replayed):
    assert not tally_of(replayed).totals


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"role": "system", "content": "now"}, {"role": "user", "content": "hi"}]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]},
        {"input": "hi"},
        {"input": [{"id": "1", "role": "user", "content": [{"type": "input_text", "text": "hi"}]}]},
        {"contents": [{"role": "user", "parts": [{"text": "hi"}]}]},
    ],
)
def test_each_api_gives_the_same_lines(body):
    assert conversation_lines(body) == ["user: hi"]


def test_long_messages_that_differ_at_their_end_give_short_lines_that_differ():
    (one,), (other,) = (conversation_lines({"input": "word " * 999 + end}) for end in "ab")
    assert one != other and len(one) < 250
