"""From the runs' fingerprints and reads to findings and untested changes."""

import pytest

from diffing import TrafficStatus, compare
from shadow_core.config.policy import Policy
from shadow_core.run import Call, Raised, Run
from shadow_worker.code_facts import CodeChanges, facts_of

OLD = {"get": "g1", "pay": "p1"}
NEW = OLD | {"get": "g2"}


def read(result, code, mode="shadow", **more):
    call = Call("get", {"id": 1}, "read", result=result)
    if isinstance(result, Exception):
        call.outcome, call.raised, call.result = "raised", Raised(type(result).__name__), None
    return Run("r", mode=mode, calls=[call], code=code, **more)


def status_of(*triples, policy=None):
    facts, status = {}, TrafficStatus("v1", "v2")
    for runs in triples:
        facts |= facts_of(*runs, policy or Policy())
    CodeChanges(facts).add_to(status)
    return status


def held(*triples, **more):
    return [item.key for item in status_of(*triples, **more).review]


def bare(code, **more):
    return Run("r", code=code, **more)


@pytest.mark.parametrize(
    ("taped", "ours", "theirs", "keys", "is_tested"),
    [
        ({"n": 1}, {"n": 1}, {"n": 1}, ([], []), True),
        ({"n": 1}, {"n": 2}, {"n": 1}, (["read_result:get"], []), True),
        ({"n": 1}, KeyError(), {"n": 1}, (["read_outcome:get"], []), True),
        ({"n": 1}, {"n": 1}, OSError(), ([], ["read_outcome:get"]), False),
        ({"n": 1}, OSError(), OSError(), ([], []), False),
        ({"n": 1}, {"n": 2}, {"n": 2}, ([], []), True),  # the world has moved
        ({"n": 1, "ms": 7}, {"n": 1, "ms": 8}, {"n": 1, "ms": 9}, ([], []), True),
        (
            {"n": 1, "ms": 7},
            {"n": 1, "ms": 800},
            {"n": 1, "ms": 9},
            (["read_result:get"], []),
            True,
        ),
        ({"n": 1, "ms": 7}, {"n": 1}, {"n": 1, "ms": 9}, (["read_result:get"], []), True),
        ("$20 ref a1", "$21 ref b2", "$20 ref c3", (["read_result:get"], []), True),
        (0.7, 0.8, 0.9, ([], []), False),
    ],
)
def test_a_changed_read_is_set_against_the_control(taped, ours, theirs, keys, is_tested):
    runs = read(taped, OLD, "live"), read(ours, NEW), read(theirs, OLD)
    comparison = compare(*runs, Policy())
    diffs = comparison.candidate_diff, comparison.control_diff
    assert tuple([f.key for f in d.findings if f.key.startswith("read_")] for d in diffs) == keys
    assert held(runs) == ([] if is_tested else ["untested:get"])
    assert comparison.candidate.code is None


def test_with_no_control_it_is_set_against_the_tape_unless_someone_wrote():
    def keys(ours, **more):
        runs = read("ok at 10:00:01", OLD, "live"), read(ours, NEW, **more), None
        found = [each.key for each in compare(*runs, Policy()).candidate_diff.findings]
        return [key for key in found if key.startswith("read_")], held(runs)

    assert keys("ok at 10:00:02") == ([], [])
    assert keys("gone at 10:00:02") == (["read_result:get"], [])
    assert keys("gone at 10:00:02", tainted=True) == ([], ["untested:get"])


def test_changed_and_new_code_that_never_ran_is_untested_and_a_renamed_tool_is_not():
    assert held((bare(OLD), bare(OLD), None)) == []
    assert held((bare(OLD), bare({"get": "g2", "pay": "p2", "mail": "m1"}), None)) == [
        "untested:get",
        "untested:mail",
        "untested:pay",
    ]
    assert held((bare(OLD), bare({"get": "g1", "send_money": "p1"}), None)) == []
    assert held((bare(OLD), bare({"get": "p1", "pay": "p1"}), None)) == ["untested:get"]


def test_a_tool_that_the_primary_reports_late_is_no_change():
    late = bare({}), bare(OLD), None
    assert held(late) == ["untested:get", "untested:pay"]
    assert held(late, (bare(OLD), bare({}), None)) == []


def test_the_control_tells_the_primarys_code_and_without_either_it_is_unknown():
    changed = bare(OLD | {"pay": "p2"}, build="new")
    assert held((bare(None), changed, bare(OLD))) == ["untested:pay"]
    assert held((bare(None, build="old"), changed, None)) == ["untested:*"]
    assert held((bare(None, build="new"), changed, None)) == []


def test_code_out_of_sight_is_named_and_code_that_moves_there_is_untested():
    calls = [Call("pay", {}, source="simulated"), Call("mcp_send", {}, source="tape")]
    status = status_of((bare(OLD), bare({"get": "g1"}, calls=calls), None))
    assert [item.key for item in status.review] == ["untested:pay"]
    assert "mcp_send, pay is out of sight" in status.unseen[0]
    assert "does not report" in status_of((bare(OLD), bare(None), None)).unseen[0]
