from diffing import compare
from shadow_core.config.policy import Policy
from shadow_core.run import Call, Run


def finding(agent):
    primary = Run("a", calls=[Call(agent, {}, "read", handoff=True)])
    (found,) = compare(primary, Run("a"), None, Policy()).candidate_diff.findings
    return found


def test_an_agents_name_is_readable_in_the_title_and_plain_in_the_key():
    found = finding("Billing & Refunds Agent")
    assert found.title == "missing handoff to `Billing & Refunds Agent`"
    assert " " not in found.key


def test_a_name_that_could_break_out_of_its_quotes_is_not_shown():
    assert "<" not in finding("a` <b>").title
