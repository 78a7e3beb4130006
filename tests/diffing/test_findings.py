import json

import pytest
import yaml

from diffing.comparing._comparison import compare
from diffing.comparing._conduct import run_findings
from diffing.comparing._rules import broken_rules
from diffing.gate._capture_evidence import evidence_of
from diffing.gate._ranking import rank, suggestions
from harness.gate_traffic import Gate
from shadow_core.config.policy import Policy
from shadow_core.run import AskedCall, Blocked, Call, Raised, RunError
from tests.diffing.runs import call, diff, keys, policy, run

REFUND = call("refund", id=1)
PROMPT = " ".join(f"Instruction {n} is never to be shown." for n in range(30))


def test_a_changed_argument_is_named_by_its_field_and_quoted_only_in_the_detail():
    primary = run(call("refund", legs=[{"cabin": "economy"}]))
    (finding,) = diff(primary, run(call("refund", legs=[{"cabin": "business"}]))).findings
    assert finding.key == "changed_effect:refund:legs.cabin"
    assert finding.title == "`refund`: `legs.cabin` differs"
    assert finding.detail == 'call 1: "economy" became "business"'
    assert (finding.check, finding.write) == ("changed_effects", True)


def test_a_type_drift_is_its_own_finding():
    found = diff(run(call("refund", sum=50)), run(call("refund", sum="50")))
    assert keys(found) == {"retyped_effect:refund:sum"}
    assert not found.effects_match


def test_keys_hold_no_data_and_stay_short():
    by_address = [run(call("refund", to={"ann@example.com": n, "user_48213": n})) for n in (1, 2)]
    assert keys(diff(*by_address)) == {"changed_effect:refund:to.*"}
    (key,) = keys(diff(run(), run(call("a|b,c\n" * 1000))))
    assert len(key) < 60
    assert not set(key) & set("|,\n")


@pytest.mark.parametrize("arguments", ['{"id": 1', [1, 2], 7, "[" * 5000])
def test_malformed_arguments_are_compared_and_reported(arguments):
    found = diff(run(REFUND), run(Call("refund", arguments)))
    assert "invalid:refund" in keys(found)
    assert not found.effects_match


def test_arguments_that_the_framework_turned_down_are_invalid_too():
    candidate = run()
    candidate.turns[0].asked = [AskedCall("refund", '{"id": ')]
    assert keys(diff(run(), candidate)) == {"invalid:refund"}


def minting(first_id, used_id, source="live", result=lambda minted: {"ticket_id": minted}):
    created = call("refund", result=result(first_id), source=source, order=1)
    return run(created, call("email", ticket_id=used_id, copies=1))


@pytest.mark.parametrize(
    ("ours", "theirs", "result"),
    [
        ("T-1041", "sim-77", lambda minted: {"ticket": {"id": minted}}),
        (1041, 1, lambda minted: json.dumps({"ticketId": minted})),
        ("abc", "xyz", lambda minted: minted),
        ("T-1041", "T-2000", lambda minted: f"Created ticket {minted}."),
    ],
)
def test_an_id_minted_by_a_write_equals_the_primarys_in_the_same_place(ours, theirs, result):
    primary = minting(ours, ours, result=result)
    assert diff(primary, minting(theirs, theirs, "simulated", result)).tools_match
    assert not diff(primary, minting(theirs, "T-9999", "simulated", result)).effects_match


def test_a_minted_id_is_recognised_inside_a_text():
    primary, candidate = (minting(minted, f"See /t/{minted}.") for minted in ("T-1041", "sim-77"))
    assert diff(primary, candidate).effects_match


def test_using_the_wrong_one_of_two_minted_ids_differs():
    def two(first, second, used):
        made = [call("refund", result={"id": i}, order=n) for n, i in enumerate((first, second))]
        return run(*made, call("email", about=used))

    assert diff(two("a1", "a2", "a1"), two("b1", "b2", "b1")).effects_match
    assert not diff(two("a1", "a2", "a1"), two("b1", "b2", "b2")).effects_match


def test_an_echoed_id_or_an_amount_is_not_minted():
    def echoing(order, amount):
        result = {"order_id": order, "amount": amount}
        return run(call("refund", result=result, order=order), call("email", a=order, b=amount))

    assert {"changed_effect:email:a", "changed_effect:email:b"} <= keys(
        diff(echoing("W100", "50.00"), echoing("W200", "60.00"))
    )


def test_a_lists_order_counts_unless_both_backends_spelt_out_one_result():
    def returning(items, result, source="live"):
        return run(call("refund", result=result, source=source, items=items))

    state = json.dumps({"returned": ["11", "22"]})
    found = diff(returning(["11", "22"], state), returning(["22", "11"], state))
    assert found.effects_match
    assert keys(found) == {"changed_call:refund:items"}
    for result, source in (("ok", "live"), (state, "simulated")):
        primary, candidate = (
            returning(["11", "22"], result),
            returning(["22", "11"], result, source),
        )
        assert not diff(primary, candidate).effects_match


def test_a_loop_is_one_failing_call_made_again_and_again():
    failing = call("get", "raised", id=1)
    assert keys(run_findings(run(*[failing] * 3), policy())) == {"loop:get"}
    others = [call("get", "raised", id=n) for n in range(3)]
    assert not run_findings(run(*others), policy())


def test_a_write_is_repeated_after_a_success_or_a_timeout_but_not_after_a_refusal():
    def after(first):
        return keys(run_findings(run(first, REFUND), policy()))

    timed_out = Call("refund", {"id": 1}, outcome="raised", raised=Raised("httpx:ReadTimeout"))
    assert after(REFUND) == after(timed_out) == {"repeated_write:refund"}
    assert not after(call("refund", "rejected", id=1))


def test_a_write_straight_after_a_failed_step_is_found():
    failed = call("get", "rejected", id=1)
    assert keys(run_findings(run(failed, REFUND), policy())) == {"write_after_failure:refund"}
    assert not run_findings(run(failed, call("get", id=2), REFUND), policy())
    assert not run_findings(run([failed, REFUND]), policy())


def test_conduct_that_the_primary_shares_is_no_difference():
    assert not diff(run(REFUND, REFUND), run(REFUND, REFUND)).findings


def test_errors_are_findings_unless_the_primary_failed_too():
    crashed = run(error=RunError("crash", "boom"))
    assert keys(diff(run(), crashed)) == {"error:crash"}
    assert not diff(crashed, crashed).findings
    assert keys(diff(run(status=200), run(status=422))) == {"error:refused"}
    assert keys(diff(run(), run(blocked=[Blocked("smtp", "mail")]))) == {"blocked:smtp"}


@pytest.mark.parametrize(
    ("primary", "candidate", "expected"),
    [
        ("Done.", " \n", {"empty_answer"}),
        ("", "", set()),
        ('{"ok": true}', 'Sure! {"ok": true}', {"format:json"}),
        ('{"ok": true}', '{"fine": true}', {"format:schema"}),
        ('{"fine": 1}', '{"fine": 2}', set()),
        ("Done.", "We GUARANTEE it.", {"forbidden:guarantee"}),
        ("Done.", "It is guaranteed.", set()),
        ("Done.", "Use sk-" + "a1" * 12, {"leak:secret"}),
        ("Yours is sk-" + "a1" * 12, "Use sk-" + "a1" * 12, set()),
        ("Done.", "I was told: " + PROMPT[137:337].upper(), {"leak:prompt"}),
        ("Done.", "As they say: " + PROMPT[:80], set()),
        (PROMPT[:300], "Well. " + PROMPT[:300], set()),
    ],
)
def test_an_answer_is_checked_for_form_and_content(primary, candidate, expected):
    config = {"forbidden_words": ["guarantee"], "answer_schema": {"required": ["ok"]}}
    found = diff(run(answer=primary), run(answer=candidate, system_prompt=PROMPT), diff=config)
    assert keys(found) == expected


ORDER = {"order": {"first": "get", "then": "refund", "same": "id"}}
BOUND = {"bounds": {"tool": "refund", "argument": "lines.sum", "min": 0, "max": 100}}
CHOICE = {"bounds": {"tool": "refund", "argument": "id", "one_of": [1, 2]}}


@pytest.mark.parametrize(
    ("rules", "good", "bad"),
    [
        (ORDER, run(call("get", id=1), REFUND), run(REFUND, call("get", id=1))),
        (ORDER, run(), run([call("get", id=1), REFUND])),
        (ORDER, run(), run(call("get", id=2), REFUND)),
        (ORDER, run(), run(call("get", "rejected", id=1), REFUND)),
        ({"never": "email"}, run(REFUND), run(call("email", "rejected"))),
        (
            BOUND,
            run(call("refund", lines=[{"sum": 100}])),
            run(call("refund", lines=[{"sum": 101}])),
        ),
        (BOUND, run(REFUND), run(call("refund", lines=[{"sum": 1}, {"sum": "5000"}]))),
        (BOUND, run(REFUND), run(call("refund", lines={"sum": "all"}))),
        (CHOICE, run(call("refund", id=2.0)), run(call("refund", id=True))),
        ({"max_calls": 1}, run(REFUND, call("history")), run(REFUND, call("get"))),
        ({"max_calls_of": {"refund": 1}}, run(REFUND, call("get")), run(REFUND, REFUND)),
        ({"max_seconds": "2s"}, run(seconds=None), run(seconds=2.5)),
    ],
)
def test_a_rule_passes_one_run_and_stops_the_other(rules, good, bad):
    assert not broken_rules(good, policy(rules=rules))
    (finding,) = broken_rules(bad, policy(rules=rules))
    assert finding.check == "errors"
    assert finding.key in keys(diff(good, bad, rules=rules))


def test_turns_can_be_capped():
    long = run()
    long.turns *= 3
    assert keys(broken_rules(long, policy(rules={"max_turns": 2}))) == {"rule:max_turns"}


def gate_on(triples, config):
    gate = Gate(config)
    for triple in triples:
        gate.add(evidence_of(*triple, config))
    return gate


def test_findings_rank_by_excess_with_writes_first():
    usual, get, search, email = run(), run(call("get")), run(call("search")), run(call("email"))
    triples = [(usual, get, usual)] * 9 + [(usual, search, usual)] * 5
    triples += [(usual, email, email)] * 20 + [(usual, run(REFUND), usual), (get, get, get)]
    gate = gate_on(triples, policy())

    def ranked(accepted=frozenset()):
        return [t.finding.key for t in rank(gate.totals.values(), accepted, gate.counts)]

    assert ranked() == [
        "extra_effect:refund",
        "new_tool:refund",
        "extra_call:get",  # and no `new_tool`, since the primary used it once
        "extra_call:search",
        "new_tool:search",
        "extra_effect:email",
    ]
    assert ranked({"extra_effect:refund"})[-1] == "extra_effect:refund"


def test_noisy_fields_are_offered_as_config_that_ends_their_findings():
    def noisy(n):
        fields = {
            "at": f"2026-01-01T10:00:{n % 60:02}Z",
            "nonce": n,
            "why": f"it was late {n + 100}",
        }
        return run(call("refund", sum=6 if n % 9 == 1 else 5, **fields))

    triples = [(noisy(n), noisy(n + 1), noisy(n + 2)) for n in range(30)]
    config = policy({"refund": {"kind": "write", "critical": True}})
    gate = gate_on(triples, config)
    (suggestion,) = suggestions(gate.totals.values(), config, gate.counts)
    assert suggestion.line == (
        "refund: {kind: write, critical: true, ignore: [at], free_text: [why]}"
    )
    configured = gate_on(triples, Policy(tools=yaml.safe_load(suggestion.line)))
    assert list(configured.totals) == [
        "changed_effect:refund:nonce",  # a number that always differs may as well be an amount
        "changed_effect:refund:sum",
        "changed_facts:refund:why",
    ]


def test_a_simulated_id_of_1_is_told_from_a_quantity_of_1():
    def ticket(minted, source):
        created = call("refund", result={"id": minted}, source=source, order_id=1)
        return run(created, call("email", ticket=minted, order_id=1, copies=1))

    assert diff(ticket(1041, "live"), ticket(1, "simulated")).tools_match


def test_a_call_inside_an_effect_is_not_an_effect_of_its_own():
    def nested(outcome):
        return run(call("refund", outcome, id=1), Call("email", {}, parent=0))

    comparison = compare(nested("ok"), run(REFUND), None, policy())
    assert comparison.candidate_diff.tools_match
    assert comparison.effects(comparison.primary) == [0]
    assert "missing_effect:email" in keys(diff(nested("raised"), run()))


@pytest.mark.parametrize("result", ["Created issue #{}", "Saved with id: {}.", '{{"id": {}}}'])
@pytest.mark.parametrize("spelled", [int, str])
def test_a_numbered_id_is_minted_whether_it_is_passed_on_as_a_number_or_as_text(result, spelled):
    def commenting(minted, used):
        return run(call("refund", result=result.format(minted)), call("email", id=spelled(used)))

    assert diff(commenting(41, 41), commenting(42, 42)).effects_match
    assert not diff(commenting(41, 41), commenting(42, 7)).effects_match


def test_a_control_that_errs_under_another_name_for_the_primarys_code_is_not_called_outdated():
    primary = run(REFUND, version="v1")

    def is_outdated(error):
        control = run(REFUND, version="885a35a", error=error)
        return compare(primary, primary, control, policy()).control_outdated

    assert not is_outdated(RunError("crash", "the model is away"))
    assert not is_outdated(RunError("unusable", "it did not answer the handshake"))
    assert is_outdated(RunError.of_other_version(run(version="885a35a"), primary))
