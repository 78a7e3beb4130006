from tests.dryrun.models.providers import TURN, outcomes_of


def test_each_call_is_one_turn_streamed_or_not_and_async_or_not():
    outcomes = outcomes_of("tests.libraries.litellm_clients")
    assert len(outcomes) == 16
    for name, each in outcomes.items():
        assert (each["turns"], each["blocked"], each["error"]) == ([TURN], [], None), name
