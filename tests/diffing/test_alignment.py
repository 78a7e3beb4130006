import itertools
import random

import pytest
from hypothesis import given, strategies as st

from diffing.comparing._calls import RunTooLargeError
from diffing.comparing._comparison import Comparison, compare
from diffing.comparing._pairing import cheapest_pairing, common_subsequence
from diffing.gate._counts import observe, tally
from shadow_core.run import Call, Run
from tests.diffing.runs import call, diff, keys, policy, run

A, B, C = call("get", id=1), call("get", id=2), call("search", q="x")
calls = st.builds(
    call,
    st.sampled_from(["get", "refund", "email"]),
    st.sampled_from(["ok", "ok", "rejected"]),
    a=st.integers(0, 2),
    b=st.integers(0, 1),
)
turns = st.lists(st.lists(calls, min_size=1, max_size=3), max_size=5)


def statuses(found):
    return [step.status for step in found.steps]


def test_order_within_a_turn_is_ignored():
    assert diff(run([A, B, C]), run([C, B, A])).tools_match
    assert diff(run([A, B]), run(B, A)).tools_match


def test_order_between_turns_counts_for_the_path_and_not_for_effects():
    refund, email = call("refund", id=1), call("email", to="a")
    found = diff(run(refund, email), run(email, refund))
    assert (found.effects_match, found.tools_match) == (True, False)
    assert sorted(statuses(found)) == ["moved", "same"]


def test_the_first_divergence_is_the_first_step_that_differs():
    found = diff(run(A, B), run(A, C, B))
    assert statuses(found) == ["same", "extra", "same"]
    assert found.first_divergence == 1
    assert diff(run(A, B), run(A, B)).first_divergence is None


def test_distance_grows_with_the_difference():
    base = run(A, call("refund", a=1, b=1))
    others = [
        base,
        run(A, call("refund", a=1, b=2)),
        run(A, call("refund", a=2, b=2)),
        run(A),
        run(C),
    ]
    distances = [diff(base, other).distance for other in others]
    assert distances == sorted(set(distances))
    assert (distances[0], distances[-1]) == (0, 1)


def test_repeated_calls_pair_with_their_nearest_match():
    primary = run(
        call("refund", order=1, card="a", sum=5), call("refund", order=2, card="b", sum=7)
    )
    candidate = run(call("refund", order=2, card="b", sum=8))
    found = diff(primary, candidate)
    assert [(s.primary, s.shadow, s.changed) for s in found.steps] == [
        (0, None, []),
        (1, 0, ["sum"]),
    ]


def test_among_equal_calls_the_pairing_keeps_the_order():
    assert statuses(diff(run(A, C, A), run(C, A))) == ["missing", "same", "same"]
    assert statuses(diff(run(*[A, C] * 5), run(*[C, A] * 5))).count("moved") == 1


def test_a_tolerance_pairs_all_calls_where_the_equal_ones_would_not():
    primary = run(call("refund", sum=1), call("refund", sum=2))
    candidate = run(call("refund", sum=2), call("refund", sum=3))
    assert diff(primary, candidate, {"refund": {"tolerance": {"sum": 1}}}).tools_match


def test_a_handoff_is_a_step_and_never_a_write():
    found = diff(run(Call("billing", handoff=True)), run(Call("sales", handoff=True)))
    assert keys(found) == {"missing_handoff:billing", "extra_handoff:sales"}
    assert found.effects_match


def test_state_calls_are_not_scored_and_steps_still_index_the_run():
    found = diff(run(call("history", id=1), A), run(A))
    assert found.tools_match
    assert (found.steps[0].primary, found.steps[0].shadow) == (1, 0)


def test_a_renamed_tool_is_one_tool_with_one_set_of_rules():
    tools = {"refund": {"aliases": ["pay_back"], "ignore": ["why"]}}
    found = diff(run(call("refund", id=1, why="a")), run(call("pay_back", id=1, why="b")), tools)
    assert found.tools_match


def test_a_tool_is_a_write_when_undeclared_or_in_dispute():
    assert not diff(run(), run(call("unknown"))).effects_match
    assert not diff(run(), run(Call("get", kind="write"))).effects_match
    assert diff(run(), run(Call("unknown", kind="read"))).effects_match


def test_a_rejected_write_is_no_effect():
    ok, rejected = call("refund", id=1), call("refund", "rejected", id=1)
    assert diff(run(ok), run(rejected, ok)).effects_match
    found = diff(run(ok), run(rejected))
    assert (keys(found), statuses(found)) == ({"missing_effect:refund"}, ["outcome"])


def test_two_runs_that_recorded_nothing_are_no_match_and_no_evidence():
    comparison = compare(Run("1"), Run("1"), None, policy())
    assert comparison.blank
    assert not comparison.candidate_diff.effects_match
    assert tally([observe(comparison, policy())]) == []


def test_a_comparison_survives_storage_and_names_its_effects():
    candidate = run(A, call("refund", "rejected"), call("refund", id=1), tainted=True)
    comparison = compare(run(A), candidate, run(B), policy())
    stored = Comparison.from_json(comparison.to_json())
    assert stored == comparison
    assert stored.tainted
    assert stored.effects(stored.candidate) == [2]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("large", "cause"),
    [
        (Run("1", calls=[A] * 2001), "diff.max_calls is 2000"),
        (run(call("get", a=[0] * 200_001)), "diff.max_values"),
        (run(call("get", a="[" + "0," * 10**6 + "0]")), "diff.max_values"),
        (run(call("get", a=nested(10_000))), "64 levels"),
    ],
)
def test_a_run_past_a_limit_is_refused_by_name(large, cause):
    with pytest.raises(RunTooLargeError, match=cause):
        diff(run(A), large)


def test_a_thousand_shuffled_calls_each_find_their_partner():
    order = random.Random(1).sample(range(1000), 1000)
    primary = run(*(call("refund", id=n, kind=n % 7, sum=1) for n in range(1000)))
    candidate = run(*(call("refund", id=n, kind=n % 7, sum=2) for n in order))
    assert all(step.changed == ["sum"] for step in diff(primary, candidate).steps)


@given(turns, turns)
def test_every_call_is_in_one_step_and_the_verdicts_are_symmetric(a, b):
    primary, candidate = run(*a), run(*b)
    forth, back = diff(primary, candidate), diff(candidate, primary)
    assert [s.primary for s in forth.steps if s.primary is not None] == [*range(len(primary.calls))]
    assert sorted(s.shadow for s in forth.steps if s.shadow is not None) == [
        *range(len(candidate.calls))
    ]
    assert 0 <= forth.distance <= 1
    assert (forth.distance == 0) == forth.tools_match == back.tools_match

    def effects(side):
        made = (c for c in side.calls if c.tool != "get" and c.outcome == "ok")
        return sorted((c.tool, *c.arguments.values()) for c in made)

    assert forth.effects_match == back.effects_match == (effects(primary) == effects(candidate))


@given(turns, st.randoms())
def test_shuffling_within_turns_changes_nothing(a, rng):
    assert diff(run(*a), run(*(rng.sample(turn, len(turn)) for turn in a))).tools_match


def test_the_cheapest_pairing_equals_a_search_of_every_pairing():
    rng = random.Random(1)
    for _ in range(300):
        rows = rng.randint(1, 5)
        width = rng.randint(rows, 6)
        costs = [[rng.randint(-3, 9) for _ in range(width)] for _ in range(rows)]
        pairs = cheapest_pairing(costs)
        orders = itertools.permutations(range(width), rows)
        assert sorted(i for i, _ in pairs) == [*range(rows)]
        assert sum(costs[i][j] for i, j in pairs) == min(
            sum(costs[i][j] for i, j in enumerate(order)) for order in orders
        )


@given(st.lists(st.integers(0, 3), max_size=12), st.lists(st.integers(0, 3), max_size=12))
def test_the_common_subsequence_is_as_long_as_the_textbook_one(a, b):
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for (i, x), (j, y) in itertools.product(enumerate(a), enumerate(b)):
        table[i + 1][j + 1] = max(table[i][j] + (x == y), table[i][j + 1], table[i + 1][j])
    pairs = common_subsequence(a, b)
    assert len(pairs) == table[-1][-1]
    assert all(a[i] == b[j] for i, j in pairs)


def test_a_tolerance_holds_over_hundreds_of_calls():
    sums = random.Random(1).sample(range(10**6), 300)
    primary, candidate = (run(*(call("refund", sum=n + off) for n in sums)) for off in (0, 0.9))
    assert diff(primary, candidate, {"refund": {"tolerance": {"sum": 1}}}).tools_match
