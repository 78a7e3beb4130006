"""Reuse and trials, with real shadow processes and a scripted model."""

import functools
import re

import pytest

from harness.desk_traffic import judge, start_desk
from shadow_core.run import Run, Turn
from shadow_core.sent_requests import ModelRequests, SentRequest
from shadow_worker.reuse import reused_turns, with_waits


@pytest.fixture(scope="module")
def desk(module_processes):
    @functools.cache
    def start(version, **env):
        return start_desk(module_processes, version, SEED=f"{version}{env}", **env)

    return start


def turns_reused(judged):
    return {(*reused_turns(each.candidate),) for each in judged.weighed}


def are_alike(judged):
    return all(
        reused_turns(each.candidate) == reused_turns(each.control) for each in judged.weighed
    )


@pytest.mark.slow
def test_a_changed_sub_agent_pays_from_there_on_and_so_does_the_control(desk):
    judged = judge(desk("v1"), desk("v2", CHANGE="generous"), desk("v1"), 200)
    assert (judged.verdict.verdict, turns_reused(judged)) == ("fail", {(0,)})
    assert are_alike(judged)
    paid = sum(400 if each.candidate.turns[0].reused else 1000 for each in judged.weighed)
    assert judged.tokens == 2 * paid
    assert {each.candidate.tokens for each in judged.weighed} == {1000}


@pytest.mark.slow
def test_a_leak_of_the_prompt_is_seen_though_no_reply_holds_the_prompt(desk):
    judged = judge(desk("v1"), desk("v2", CHANGE="leaky"), desk("v1"), 20)
    assert turns_reused(judged) == {(0, 1)}
    for each in judged.weighed:
        assert each.candidate.system_prompt is None
        assert each.candidate.requests.messages == each.reference.requests.messages
        assert "leak:prompt" in {f.key for f in each.evidence.comparison.candidate_diff.findings}


@pytest.mark.slow
def test_a_control_that_reused_nothing_would_hide_a_bug(desk):
    buggy = desk("v2", CHANGE="bug")
    judged = judge(desk("v1"), buggy, desk("v1"), 400)
    assert judged.verdict.verdict == "fail"
    noisy = judge(desk("v1"), buggy, desk("v1"), 100, reuse_turns=False).verdict
    fair, unfair = (
        next(check for check in verdict.checks if check.name == "changed_effects")
        for verdict in (judged.verdict, noisy)
    )
    # The candidate's share with reuse, less the share of a control without it.
    assert fair.candidate - unfair.control < fair.limit < fair.estimate


@pytest.mark.slow
def test_the_candidate_gives_up_a_turn_that_the_control_cannot_reuse(desk):
    judged = judge(desk("v1"), desk("v2"), desk("v1", CHANGE="generous"), 20)
    assert are_alike(judged)
    assert turns_reused(judged) == {(0,)}


@pytest.mark.slow
@pytest.mark.parametrize("key", ["cheap", "disguised"])
def test_a_candidate_with_another_key_than_the_control_reuses_nothing(desk, key):
    judged = judge(desk("v1"), desk("v2", MODEL_KEY=key), desk("v1"), 200)
    assert (judged.verdict.verdict, turns_reused(judged)) == ("fail", {()})
    assert are_alike(judged)
    assert "may reach another model than the control" in " ".join(judged.verdict.notes)


@pytest.mark.slow
def test_shadows_that_share_a_key_of_their_own_reuse_every_turn(desk):
    judged = judge(desk("v1"), desk("v2", MODEL_KEY="cheap"), desk("v1", MODEL_KEY="cheap"), 20)
    assert (turns_reused(judged), judged.tokens) == ({(0, 1)}, 0)
    assert b"cheap" not in judged.weighed[0].candidate.to_json()


@pytest.mark.slow
def test_a_timestamp_is_named_with_the_rule_that_lets_turns_be_reused(desk):
    versions = [desk(version, CHANGE="stamped") for version in ("v1", "v2", "v1")]
    judged = judge(*versions, 20)
    note = judged.verdict.notes[0]
    assert "the control's system prompt differs from the primary's by a timestamp" in note
    assert turns_reused(judged) == {()}
    rule = re.search(r"reuse_ignore: \['(.*)'\]", note)[1]
    judged = judge(*versions, 20, reuse_ignore=[rule])
    assert turns_reused(judged) == {(0, 1)}
    assert not any("reuse_ignore" in note for note in judged.verdict.notes)


@pytest.mark.slow
def test_trials_are_averaged_within_a_conversation(desk):
    judged = judge(desk("v1"), desk("v2"), desk("v1"), 20, reuse_turns=False, trials=3)
    assert (judged.verdict.conversations, judged.tokens) == (20, 20 * 2 * 3 * 1000)


def test_a_reused_turn_takes_as_long_as_the_primary_waited_for_it():
    def run(seconds, began, lasting, reused=False):
        sent = [
            SentRequest(i, "", 0, began=at, reused=i if reused else None)
            for i, at in enumerate(began)
        ]
        turns = [Turn(seconds=each) for each in lasting]
        return Run("1", turns=turns, seconds=seconds, requests=ModelRequests(sent=sent))

    # The second and third overlap, and the last comes after the response.
    primary = run(7, [0, 2, 3, 8], [2, 3, 3, 5])
    replay = with_waits(run(1, [0] * 4, [0] * 4, reused=True), primary)
    assert (replay.seconds, [turn.seconds for turn in replay.turns]) == (7, [2, 3, 3, 5])
