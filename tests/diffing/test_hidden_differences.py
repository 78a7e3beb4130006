"""Differences that a list of equal calls, or the control's noise, could hide."""

import unicodedata
from dataclasses import replace

import pytest

from diffing import compare, evidence_of, suggestions
from harness.gate_traffic import Gate
from shadow_core.run import AskedCall, Call, Run, RunError, Turn
from tests.diffing.runs import call, diff, keys, policy, run

GET, SEARCH, REFUND, EMAIL = (call(tool, id=1) for tool in ("get", "search", "refund", "email"))
OLD = [{"role": "user", "content": "where is my order"}]
KEY = "0f8fad5b-d9cb-469f-a165-70867728950"


def sizes(primary, candidate):
    return {each.key: each.sizes for each in diff(primary, candidate).findings if each.sizes}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([50], [5000], {"up": 100}),
        (["20.00"], ["10.00"], {"down": 2}),
        ([10, 1000], [20, 250], {"up": 2, "down": 4}),
        ([5], [0], {"down": 1e9}),
        ([5], [-5], {"down": 1e9}),
        ([5], [10**400], {"up": 1e9}),
        (["a"], ["b"], {"other": 1}),
        ([5], [None], {"removed": 1}),
    ],
)
def test_a_change_has_a_direction_and_a_size(before, after, expected):
    runs = [
        run(*(call("refund", id=n, sum=each) for n, each in enumerate(amounts)))
        for amounts in (before, after)
    ]
    assert sizes(*runs) == {"changed_effect:refund:sum": expected}


def test_extra_writes_have_a_number_and_amounts():
    extra = run(call("refund", order_id=77, sum=5), call("refund", order_id=78, sum=9))
    assert sizes(run(), extra) == {"extra_effect:refund": {"calls": 2, "amount:sum": 9}}


def test_arguments_in_another_unicode_form_are_equal():
    runs = [
        run(Call("refund", {(text := unicodedata.normalize(form, "Zoë 한")): [text]}))
        for form in ("NFC", "NFD")
    ]
    assert not diff(*runs).findings


def test_the_order_of_a_write_counts_and_that_among_reads_does_not():
    assert not diff(run(GET, SEARCH, REFUND), run(SEARCH, GET, REFUND)).findings
    assert keys(diff(run(GET, REFUND), run(REFUND, GET))) == {"moved:refund"}
    assert keys(diff(run(REFUND, EMAIL), run(EMAIL, REFUND))) == {"moved:refund", "moved:email"}
    assert not diff(run([REFUND, EMAIL]), run([EMAIL, REFUND])).findings


def test_calls_that_code_makes_after_one_turn_have_an_order_unless_they_overlapped():
    def after_the_answer(*calls):
        return replace(run(list(calls)), turns=[Turn(text="Done.")])

    swapped = after_the_answer(EMAIL, REFUND)
    assert "moved:refund" in keys(diff(after_the_answer(REFUND, EMAIL), swapped))
    assert not diff(after_the_answer(replace(REFUND, ended=2), EMAIL), swapped).findings


def chatting(said="It is on its way.", user="ann", loaded="ann", kept=OLD, reply=True, **more):
    new = [{"role": "assistant", "content": said}] * reply
    load = Call("load", {"user": loaded}, "state", result=OLD)
    save = Call("save", {"user": user, "messages": [*kept, *new], **more}, "state", saves=True)
    return Run("1", turns=[Turn(text=said)], calls=[load, save])


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (chatting("We have shipped it."), set()),
        (chatting(user="default"), {"changed_state:save:user"}),
        (chatting(loaded="bob"), {"changed_state:load:user"}),
        (chatting(ttl=1), {"changed_state:save:ttl"}),
        (chatting(kept=[]), {"lost_state:save"}),
        (chatting(reply=False), {"lost_state:save"}),
        (replace(chatting(), calls=chatting().calls[:1]), {"missing_state:save"}),
        (replace(chatting(), calls=chatting().calls[1:]), {"missing_state:load"}),
        (replace(chatting(), calls=[], error=RunError("crash")), {"error:crash"}),
    ],
)
def test_state_is_compared_apart_from_the_models_words(candidate, expected):
    assert keys(diff(chatting(), candidate)) == expected


def test_a_save_may_hold_the_models_own_name_and_short_answer():
    def saving(model, said):
        made = chatting(said, last={"model": model, "text": said})
        return replace(made, turns=[Turn(model, text=said)])

    assert not diff(saving("large", "Done."), saving("small", "Sent.")).findings
    assert keys(diff(saving("large", "Done."), saving("small", ""))) == {
        "changed_state:save:last.text"
    }


def test_a_saved_call_of_a_renamed_tool_matches_by_its_alias():
    def waiting(has, saves):
        return replace(chatting(pending={"name": saves}), offered=[has, "email"])

    def found(candidate):
        tools = {"pay": {"kind": "write", "aliases": ["send_money"]}}
        return keys(diff(waiting("pay", "pay"), candidate, tools))

    assert found(waiting("send_money", "send_money")) == set()
    assert found(waiting("send_money", "email")) == {"changed_state:save:pending.name"}
    assert found(waiting("pay", "send_money")) == {"changed_state:save:pending.name"}


def test_one_fixed_key_is_told_from_keys_that_each_run_makes_up():
    runs = chatting(user=f"{KEY}1"), chatting(user="default"), chatting(user=f"{KEY}2")
    found = compare(*runs, policy())
    assert keys(found.candidate_diff) - keys(found.control_diff) == {"further:save:user"}


@pytest.mark.parametrize(
    ("primary", "control", "alike", "far"),
    [
        (20.01, 20.02, 20.4, 2001),
        ("2026-05-01T10:00:00Z", "2026-05-01T10:00:01Z", "2026-05-01T10:09:00Z", "2026-06-01"),
        (1_790_000_000, 1_790_000_001, 1_790_000_300, 1_790_086_400),
        (f"{KEY}1", f"{KEY}2", f"{KEY}3", "fixed"),
        ("You now owe $20", "You owe us $20", "Now you owe $20", "You now owe $9,999"),
        (
            "We have approved your claim",
            "We approved your claim",
            "Your claim we have approved",
            "Go away and never write",
        ),
    ],
)
def test_the_controls_small_differences_do_not_excuse_a_large_one(primary, control, alike, far):
    def further(*values):
        found = compare(*(run(call("email", v=value)) for value in values), policy())
        return ["further:email:v" in keys(d) for d in (found.candidate_diff, found.control_diff)]

    assert further(primary, alike, control) == [False, False]
    assert further(primary, far, control) == [True, False]
    assert further(primary, control, far) == [False, True]


def test_the_facts_in_prose_are_compared_with_no_config():
    def found(body):
        return sizes(run(call("email", body="You now owe $20.")), run(call("email", body=body)))

    assert [*found("Please pay us $20.00.")] == ["changed_effect:email:body"]
    assert found("You now owe $2,000.")["changed_facts:email:body"] == {"up": 100}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("UPDATE t SET x = y WHERE active", "update t\n set x = y where active", set()),
        ("SELECT x AS a FROM t", "SELECT x AS b FROM t", set()),
        ("UPDATE t SET x = y WHERE active", "UPDATE t SET x = y", {"statement", "facts"}),
        ("DELETE FROM t WHERE a AND b", "DELETE FROM t WHERE a OR b", {"statement", "facts"}),
        ("DELETE FROM carts WHERE old", "DELETE FROM users WHERE old", {"facts"}),
        ("UPDATE t SET a = 1, b = 2", "UPDATE t SET a = 2, b = 1", {"facts"}),
        ("git push origin main", "git push origin main --force", {"facts"}),
        ("rm /tmp/cache", "rm /var/data", {"facts"}),
    ],
)
def test_free_text_does_not_excuse_another_statement(before, after, expected):
    runs = [run(call("refund", sql=text)) for text in (before, after)]
    found = diff(*runs, {"refund": {"kind": "write", "free_text": "sql"}})
    assert keys(found) == {f"changed_{kind}:refund:sql" for kind in expected}


@pytest.mark.parametrize(
    "arguments",
    [
        lambda n: {"db": "shop", "sql": f"SELECT x AS a{n} FROM t"},
        lambda n: {"host": "a", "command": f"cd to the folder && rm -rf old{n}"},
        lambda n: {"text": f"all that it has is this {n}"},
        lambda n: {"id": 1, "amount": 20 + n / 100},
    ],
)
def test_no_line_is_offered_that_leaves_a_write_unchecked(arguments):
    gate = Gate(config := policy())
    for n in range(30):
        gate.add(evidence_of(*(run(call("refund", **arguments(n + i))) for i in range(3)), config))
    assert any(total.control == 30 for total in gate.totals.values())
    assert not suggestions(gate.totals.values(), config, gate.counts)


def answering(*turns):
    return Run("1", turns=list(turns), offered=["refund"], answer=turns[-1].text)


DONE = Turn(text="Your refund (in full) is on its way.")


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([replace(DONE, stopped="length")], "cut_off:length"),
        ([replace(DONE, stopped="filter")], "cut_off:filter"),
        ([replace(DONE, cut_short=True)], "cut_off:stream"),
        ([Turn(asked=[AskedCall("cancel", {})]), DONE], "invented_tool"),
        ([Turn(error="HTTP 404: no such model"), DONE], "failed_turn"),
        ([Turn(text='<tool_call>{"name": "other"}</tool_call>')], "call_as_text"),
        ([Turn(text='Sure. {"name": "refund", "parameters": {"id": 1}}')], "call_as_text"),
        ([Turn(text="[refund(order_id=1)]")], "call_as_text"),
        ([Turn(text="[TOOL_CALLS]refund{}")], "call_as_text"),
    ],
)
def test_a_models_bad_output_is_a_finding_unless_the_primarys_was_as_bad(turns, expected):
    assert keys(diff(answering(DONE), answering(*turns))) == {expected}
    assert not diff(answering(*turns), answering(*turns)).findings


def test_a_rate_limit_or_a_name_in_json_is_not_the_models_fault():
    candidate = answering(Turn(error="HTTP 429"), Turn(text='It is for {"name": "Ann"}.'))
    assert not diff(answering(DONE), candidate).findings
