"""Renamed, merged and split tools, and tools that both read and write."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from diffing import compare
from diffing.cases.grading import grade
from harness.catalogue.shapes import RESHAPINGS, offered_lines, verdict_of, visit
from shadow_core.cases.format import Case
from shadowlane.console._marks import Piece, marked_arguments
from tests.diffing.runs import call, diff, keys, policy, run

BY_NAME = {entry.name: entry for entry in RESHAPINGS}
MAPPED = [entry for entry in RESHAPINGS if {"renamed", "merged", "split"} & {*entry.name.split()}]
SQL = {"db": {"sql": "q"}}


def review_of(entry):
    return verdict_of(entry, entry.tools, size=entry.visited_after).review


@pytest.mark.slow
@pytest.mark.parametrize("entry", RESHAPINGS, ids=lambda entry: entry.name)
def test_one_visit_passes_the_good_change_and_not_its_twin(entry):
    tools, accepts = visit(entry, review_of(entry))
    good = verdict_of(entry, tools, accepts)
    assert good.verdict == "pass", good.reason
    twin = verdict_of(entry, tools, accepts, wrong_in=0.03)
    assert twin.verdict != "pass"
    wrong = "extra_effect:" if entry.before_yes else "changed_"  # it is not the same write
    assert any(item.key.startswith(wrong) for item in twin.review)


@pytest.mark.parametrize("entry", MAPPED, ids=lambda entry: entry.name)
def test_the_pass_waits_for_the_mapping_alone_and_an_accept_unchecks_nothing(entry):
    before = verdict_of(entry, entry.tools, size=40)
    assert before.verdict == "wait"
    assert {item.kind for item in before.review} == {"reshaped"}
    accepts = frozenset(item.key for item in before.review)
    twin = verdict_of(entry, entry.tools, accepts, wrong_in=0.5, size=10)
    assert any(item.kind == "finding" for item in twin.review)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a renamed write", ["refund: {kind: write, ignore: [at], aliases: [issue_refund]}"]),
        (
            "a renamed write, with renamed arguments",
            ["pay_back: {same_as: [{tool: refund, arguments: {amount: total, id: order_id}}]}"],
        ),
        (
            "two writes merged behind an action",
            [
                "update_order: {same_as: [{tool: cancel, when: {action: cancel}}, "
                "{tool: refund, when: {action: refund}}]}"
            ],
        ),
        (
            "a write split by its action",
            [
                "cancel: {same_as: [{tool: update_order, adds: {action: cancel}}]}",
                "refund: {same_as: [{tool: update_order, adds: {action: refund}}]}",
            ],
        ),
    ],
)
def test_the_offered_lines(name, lines):
    assert sorted(offered_lines(review_of(BY_NAME[name]))) == lines


def test_a_merged_write_that_the_candidate_never_makes_stays_on_the_list():
    entry = BY_NAME["two writes merged behind an action"]
    tools, _ = visit(entry, review_of(entry))
    idle = replace(entry, after=lambda order, amount: entry.after(order, amount) * (order % 2))
    verdict = verdict_of(idle, tools, frozenset({"missing_effect:cancel"}), size=30)
    assert [item.key for item in verdict.review] == ["unexercised:cancel"]


def test_another_tool_that_both_versions_have_is_no_rename():
    both = ["refund", "email"]
    found = diff(run(call("refund", id=7), offered=both), run(call("email", id=7), offered=both))
    assert keys(found) == {"missing_effect:refund", "extra_effect:email"}


UPDATE = "UPDATE t SET paid = {} WHERE id = 7"


@pytest.mark.parametrize("merges", [False, True])
@pytest.mark.parametrize(
    ("both", "general", "special", "tools", "changed"),
    [
        (
            call("db", q="SELECT 1"),
            call("db", q=UPDATE.format(5)),
            lambda paid: call("change", statement=UPDATE.format(paid).lower()),
            SQL,
            "changed_effect:db:q.set.paid",
        ),
        (
            call("order", action="note", id=7),
            call("order", action="refund", id=7, paid=5),
            lambda paid: call("refund", id=7, paid=paid),
            {},
            "changed_effect:order:paid",
        ),
    ],
)
def test_one_job_may_move_while_its_tool_stays(both, general, special, tools, changed, merges):
    def found(paid):
        one = run(both, general, offered=[both.tool])
        two = run(both, special(paid), offered=[both.tool, special(paid).tool])
        return diff(*((two, one) if merges else (one, two)), tools)

    (offer,) = found(5).findings
    assert (offer.kind, offer.tool) == ("reshaped", special(5).tool)
    assert keys(found(50)) == {offer.key, changed}


@pytest.mark.parametrize(
    "old",
    [
        call("freeze", id=7),
        call("card", action="freeze", id=7),
        call("db", q=UPDATE.format(5), id=7),
    ],
)
def test_a_new_tool_does_not_stand_for_any_that_it_displaces(old):
    new = run(call("delete", id=7), offered=[old.tool, "delete"])
    found = diff(run(old, offered=[old.tool]), new, SQL)
    assert {f"missing_effect:{old.tool}", "extra_effect:delete"} <= keys(found)


def test_a_dropped_write_is_not_taken_for_part_of_a_merge():
    old = run(call("refund", id=7, amount=5), call("email", id=7), offered=["refund", "email"])
    found = diff(old, run(call("pay", id=7, amount=5), offered=["pay"]))
    assert "missing_effect:email" in keys(found)


def test_a_rename_shows_in_the_fingerprints_and_keeps_the_old_tools_rules():
    old = run(call("refund", amount=500), code={"refund": "a"})
    rules = {"bounds": {"tool": "refund", "argument": "amount", "max": 100}}
    found = diff(old, run(call("pay", amount=500), code={"pay": "a"}), rules=rules)
    assert [finding.kind for finding in found.findings] == ["reshaped", "rule"]


def test_an_argument_that_the_mapping_does_not_name_is_compared():
    tools = {"pay": {"same_as": {"tool": "refund", "arguments": {"id": "order"}}}}
    found = diff(run(call("refund", id=7)), run(call("pay", order=7, id=8, to="eve")), tools)
    assert keys(found) == {"changed_effect:refund:id_", "changed_effect:refund:to"}


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ({"a": {"same_as": "b"}, "b": {"same_as": "c"}}, "name the tool at the end"),
        ({"a": {"same_as": "b", "critical": True}}, "move its `critical`"),
        ({"a": {"sql": "q", "kind": "read"}}, "leave `kind` out"),
    ],
)
def test_a_config_that_would_mislead_is_refused(tools, message):
    with pytest.raises(ValidationError, match=message):
        policy(tools)


@pytest.mark.parametrize(
    ("expect", "passes"),
    [
        ({"effects": [{"tool": "refund", "arguments": {"id": 7}}]}, True),
        ({"effects": [{"tool": "pay", "arguments": {"order": 7}}]}, True),
        ({"effects": [{"tool": "pay", "arguments": {"order": 8}}]}, False),
        ({"effects": ["pay"]}, True),
        ({"effects": ["pay"], "never": ["pay"]}, False),
        ({"effects": ["pay"], "never": ["refund"]}, False),
    ],
)
def test_a_case_may_use_either_name(expect, passes):
    config = policy({"pay": {"same_as": {"tool": "refund", "arguments": {"id": "order"}}}})
    case = Case(requests=[{"path": "/", "expect": expect}])
    assert grade(case, [run(call("pay", order=7), status=200)], config).passed == passes


def test_the_console_marks_changed_sql():
    pieces = marked_arguments({"q": "DELETE FROM t"}, ["q.where.id"])
    assert Piece('"DELETE FROM t"', "mark") in pieces


def test_a_query_is_no_effect_and_is_not_paired_with_a_write():
    ours, theirs = run(call("db", q="SELECT * FROM t")), run(call("db", q="DELETE FROM t"))
    comparison = compare(ours, theirs, None, policy(SQL))
    assert keys(comparison.candidate_diff) == {"missing_call:db", "extra_effect:db"}
    assert comparison.effects(comparison.primary) == []


@pytest.mark.parametrize(
    ("rows", "source", "found"),
    [([1], "live", set()), ([2], "live", {"changed_call:db:q.where.b"}),
     ([1], "simulated", {"changed_call:db:q.where.b"})],
)  # fmt: skip
def test_a_changed_query_is_compared_by_its_real_rows(rows, source, found):
    ours = run(call("db", result=[1], q="SELECT a FROM t"))
    theirs = run(call("db", result=rows, source=source, q="SELECT a FROM t WHERE b"))
    assert keys(diff(ours, theirs, SQL)) == found


def test_an_amount_in_sql_has_a_name_and_a_size_even_under_free_text():
    ours, theirs = (run(call("db", q=f"UPDATE t SET paid = {n} WHERE id = 7")) for n in (25, 2500))
    found = diff(ours, theirs, {"db": {"sql": "q", "free_text": ["q"]}}).findings
    assert {each.key: each.sizes for each in found}["changed_effect:db:q.set.paid"] == {"up": 100}
