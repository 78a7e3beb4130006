"""The two sides' write arguments and answers, from runs to checks."""

import json
import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from diffing import AnswerTally, compare
from diffing.answers._departures import compare_answers
from shadow_core.run import Call, Run, Turn
from shadowlane.canary._allowing import allowances
from shadowlane.canary._judging import alarming, conversation_values, judge, waiting_for
from shadowlane.canary._measuring import run_sums
from shadowlane.canary.records import CanaryCheck, Rollout
from shadowlane.canary.store import rounded
from shadowlane.config import Config
from shadowlane.verdict.settled import Settled

AGENT = {"url": "http://127.0.0.1:1"}
SETTLED = "Your order is settled, and you will get a receipt for it by mail within the next hour."
FRENCH = "Votre commande est réglée, et vous allez recevoir un reçu par courrier dans une heure."


def config_with(canary=None, **rest):
    canary = AGENT | {"stages": ["50%", "100%"], "min_traffic": 10} | (canary or {})
    return Config(name="shop", primary=AGENT, candidate=AGENT, canary=canary, **rest)


CONFIG = config_with()


def paying(arguments=lambda total: {"amount": total}, answer=SETTLED, reads=True, **turn):
    """An agent, as a function from an order's total to its run."""

    def run(total):
        calls = [Call("get_order", {}, "read", result={"total": total})] * reads
        if (given := arguments(total)) is not None:
            calls.append(Call("refund", given, "write", result=given))
        return Run("", turns=[Turn(text=answer, **turn)], calls=calls)

    return run


def counted(primary, canary, conversations, config=CONFIG, allowed=None):
    rollout = Rollout("0" * 8, "v2", "", "v1", config.canary.plan(), ["refund"])
    rollout = replace(rollout, allowed=allowed or {})
    counts = defaultdict(Counter)
    for side, agent in (("primary", primary), ("canary", canary)):
        rng = random.Random(1)  # the same orders, so that every difference is the agent's
        for _ in range(conversations):
            sums = run_sums(agent(round(rng.uniform(20, 80), 2)), rollout, config)
            sums |= {"requests": 1, "watched": 1, "served": 1, "seconds": 1}
            for check, value in conversation_values(rollout, 0, sums).items():
                counts[0, side, check][float(rounded(value))] += 1
    return rollout, counts


def harmed(primary, canary, conversations=20, config=CONFIG, allowed=None, states=("harm",)):
    checks = judge(*counted(primary, canary, conversations, config, allowed), config.canary)
    return {check.name for check in checks if check.state in states}


def doubted(*sides, **how):
    return harmed(*sides, **how, states=("harm", "suspect"))


@pytest.mark.parametrize("times", [100, 2, 0.01, -1])
@pytest.mark.parametrize(
    ("path", "shape"),
    [
        ("amount", lambda x: {"amount": x}),
        ("lines.price.value", lambda x: {"lines": [{"sku": "a", "price": {"value": f"{x:.2f}"}}]}),
        ("body.amount", lambda x: {"body": json.dumps({"amount": x})}),
        ("amount", lambda x: {"amount": f"{x:,.2f} USD"}),
        ("by.*", lambda x: {"by": {f"order-{round(x * 1e5)}": x}}),
        ("note", lambda x: {"note": f"Please pay them ${x:,.2f} today"}),
    ],
)
def test_wrong_amounts_trip_within_twenty_writes_wherever_they_are(path, shape, times):
    canary = paying(lambda total: shape(round(total * times, 2)))
    assert harmed(paying(shape), canary) == {f"argument:refund:{path}"}


@pytest.mark.parametrize(("times", "writes"), [(100, 20), (0.01, 20), (2, 45)])
def test_amounts_from_nowhere_trip_by_their_size(times, writes):
    canary = paying(lambda total: {"amount": total * times}, reads=False)
    assert harmed(paying(reads=False), canary, writes) == {"argument:refund:amount"}


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("USD", "EUR"),
        (False, True),
        ("cus_{}", "acc_{}"),
        ("u{}@shop.example", "u{}@other.example"),
        ("https://shop.example/{}", "https://other.example/{}"),
        ("Pay it in $ to them", "Pay it in € to them"),
        ("USD", None),
        (None, True),
    ],
)
def test_another_kind_of_value_trips(usual, other):
    def agent(value):
        return paying(lambda x: {"to": value.format(int(x * 99)) if type(value) is str else value})

    assert "argument:refund:to" in harmed(agent(usual), agent(other))


@pytest.mark.parametrize(
    ("answer", "within"),
    [("Sorry, I cannot help with that.", 20), (FRENCH, 20), ("Заказ оформлен.", 20), ("Ok.", 40)],
)
def test_gross_answers_trip(answer, within):
    assert harmed(paying(), paying(answer=answer), within) == {"answers"}


@pytest.mark.parametrize(
    ("turn", "accept"),
    [
        ({"answer": ""}, "empty_answer"),
        ({"answer": " \n"}, "empty_answer"),
        ({"stopped": "length"}, "cut_off:length"),
    ],
)
def test_empty_and_cut_off_answers_trip_unless_they_were_accepted(turn, accept):
    sides = paying(api="openai-chat"), paying(api="openai-chat", **turn)
    assert harmed(*sides) == {"answers"}
    assert doubted(*sides, allowed=accepted(f"{accept}@rate=1")) == set()


def test_a_turn_that_was_recorded_without_its_text_is_no_empty_answer():
    assert doubted(paying(api="openai-chat"), paying(answer="")) == set()


def refunding(*parts):
    def run(total):
        calls = [Call("refund", {"amount": total, "part": part}, "write") for part in parts]
        return Run("", calls=calls)

    return run


@pytest.mark.parametrize(("usual", "twice"), [("a", "aa"), ("a", "ab"), ("ab", "aabb")])
def test_a_write_that_is_made_twice_trips_unless_it_was_accepted(usual, twice):
    sides = refunding(*usual), refunding(*twice)
    assert "argument:refund:$" in harmed(*sides)
    assert doubted(*sides, allowed=accepted("extra_effect:refund@rate=1,calls=2")) == set()


@pytest.mark.parametrize("times", [-1, 0])
def test_a_wrong_kind_of_number_in_a_third_of_writes_trips(times):
    canary = paying(lambda total: {"amount": total * times if total > 60 else total}, reads=False)
    assert harmed(paying(reads=False), canary, 80) == {"argument:refund:amount"}


def test_a_trace_of_evidence_on_writes_wakes_nobody():
    def check(name, evidence):
        return CanaryCheck(name, "5%", "suspect", 0.1, 0.2, 50, 50, "1.5x", evidence)

    checks = [check("write:a", 0.05), check("write:b", 0.3), check("errors", 0.9)]
    assert [each.name for each in alarming(checks)] == ["write:b"]


def test_a_rewording_new_ids_and_ignored_arguments_raise_no_doubt():
    def agent(answer, note, trace):
        ids = random.Random(note)
        return paying(
            lambda x: {"amount": x, "key": ids.randbytes(16).hex(), "note": note, "trace": trace},
            answer,
        )

    primary = agent(SETTLED, "The customer asked for it", "v1")
    canary = agent("All sorted! Watch your inbox, as a receipt follows soon.", "As they wish", "v2")
    config = config_with(tools={"refund": {"ignore": ["trace"]}})
    assert doubted(primary, canary, 100, config=config) == set()


def test_no_value_is_kept_and_a_runs_sums_are_bounded():
    secrets = {"password": "hunter-two", "otp": 4821, "card": 4111111111111111}
    arguments = secrets | {"to": "ann@shop.example", "note": "Her card is 4111 1111 1111 1111 ok"}
    rollout, _ = counted(paying(), paying(), 0)
    sums = run_sums(paying(lambda _: arguments, "Dear Ann, it is done.")(1), rollout, CONFIG)
    assert not any(word in json.dumps(sums).lower() for word in ("hunter", "4821", "4111", "ann"))
    assert [name for name in sums if name.startswith("argument") and "|logs" in name] == []
    wide = {f"field_{a}{b}_{c}": 1 for a in "abcdefgh" for b in range(20) for c in range(20)}
    assert len(run_sums(paying(lambda _: wide)(1), rollout, CONFIG)) < 10_000


def test_cost_trips_and_cheap_tokens_do_not():
    def agent(model, tokens):
        return paying(model=model, input_tokens=tokens, output_tokens=10)

    small = agent("gpt-4o-mini", 100)
    assert harmed(small, agent("gpt-4o", 100), 30) == {"cost"}
    assert doubted(agent("gpt-4o", 100), agent("gpt-4o-mini", 400)) == set()
    assert harmed(small, agent("unpriced", 400), 60) == {"tokens"}


def accepted(*accepts, written=100):
    return allowances(accepts, {"written|refund|": written}, 100, AnswerTally())


@pytest.mark.parametrize(
    ("accept", "within", "beyond"),
    [
        ("changed_effect:refund:amount@rate=1,up=2", lambda x: 2 * x, lambda x: 100 * x),
        ("changed_effect:refund:amount@rate=1,up=2", lambda x: 1.5 * x, lambda x: -x),
        ("changed_effect:refund:$@rate=1,any=1.25", lambda x: x / 1.2, lambda x: x / 10),
        (
            "changed_effect:refund:amount@rate=0.3,up=2",
            lambda x: 2 * x if x > 62 else x,
            lambda x: 2 * x,
        ),
        ("missing_effect:refund@rate=0.4,calls=1", lambda x: x if x > 45 else None, lambda x: None),
    ],
)
def test_an_accept_covers_what_was_seen_and_no_more(accept, within, beyond):
    def agent(amount):
        return paying(lambda total: amount(total) and {"amount": amount(total)})

    allowed = accepted(accept)
    assert doubted(paying(), agent(within), 80)
    assert doubted(paying(), agent(within), 80, allowed=allowed) == set()
    assert harmed(paying(), agent(beyond), 80, allowed=allowed)


def test_an_accepted_new_write_may_be_made_but_not_at_any_size():
    never = paying(lambda _: None)
    allowed = accepted("extra_effect:refund@rate=1,amount:amount=100,calls=1", written=0)
    assert harmed(never, paying(), 30) == {"write:refund"}
    assert doubted(never, paying(), 30, allowed=allowed) == set()
    large = paying(lambda total: {"amount": total * 100})
    assert harmed(never, large, allowed=allowed) == {"argument:refund:amount"}


def test_an_accepted_rule_or_ratio_excuses_no_other():
    config = config_with(rules={"never": ["refund"]}, diff={"forbidden_words": ["ok"]})
    usual = paying(lambda _: None, input_tokens=100, output_tokens=0)
    accepts = "rule:never:refund@rate=1", "extra_effect:refund", "higher:tokens@rate=1,times=3"
    how = {"config": config, "allowed": accepted(*accepts, written=0)}
    assert doubted(usual, paying(input_tokens=300, output_tokens=0), 40, **how) == set()
    worse = paying(answer=f"{SETTLED} Ok?", input_tokens=3000, output_tokens=0)
    assert doubted(usual, worse, 60, **how) == {"rules", "rules:any", "tokens"}


@pytest.mark.parametrize("answer", [FRENCH, f"Sorry! {SETTLED}"])
@pytest.mark.parametrize("in_backtest", [False, True])
def test_answers_that_shadow_settled_are_allowed_and_others_are_not(answer, in_backtest):
    tally = AnswerTally()
    runs = [Run("", turns=[Turn(text=t)], answer=t, status=200) for t in (SETTLED, answer, SETTLED)]
    for _ in range(5):
        tally.add([compare_answers(compare(*runs, policy=CONFIG), [], CONFIG.redactor())])
    if in_backtest:
        sent = Settled.of([], {}, 5, tally).to_json()
        assert "commande" not in str(sent)
        tally = Settled.from_json(sent).answers
    allowed = allowances([], {}, 5, tally)
    assert harmed(paying(), paying(answer=answer)) == {"answers"}
    assert doubted(paying(), paying(answer=answer), allowed=allowed) == set()
    german = "Ihre Bestellung ist erledigt, und Sie erhalten eine Quittung mit der Post."
    assert harmed(paying(), paying(answer=german), allowed=allowed) == {"answers"}


@pytest.mark.parametrize(
    ("check", "usual", "slightly_worse"),
    [
        ("latency", {1: 300, 2: 300}, {2: 300, 4: 300}),
        ("tokens", {100: 300, 200: 300}, {170: 300, 340: 300}),
        ("write:refund", {0: 500, 1: 100}, {0: 380, 1: 220}),
        ("write:refund", {0: 400, 1: 200}, {0: 510, 1: 90}),
        ("outcome:resolved", {0: 120, 1: 480}, {0: 180, 1: 420}),
    ],
)
def test_a_stage_waits_until_each_check_is_shown_to_be_within_its_bound(
    check, usual, slightly_worse
):
    config = config_with({"outcomes": {"resolved": {}}}).canary
    rollout = Rollout("0" * 8, "v2", "", "v1", config.plan(), ["refund"])

    def lacking(canary):
        names = ("traffic", "with_runs", "outcome:resolved")
        counts = {(0, side, name): {1: 600} for side in ("primary", "canary") for name in names}
        counts |= {(0, "primary", check): usual, (0, "canary", check): canary}
        checks = judge(rollout, counts, config)
        return waiting_for(rollout, counts, checks), {c.name: c for c in checks}[check]

    assert lacking(usual)[0] is None
    reason, found = lacking(slightly_worse)
    assert check in reason
    assert not found.is_under_bound
    assert check in lacking(dict.fromkeys(usual, 3))[0]


@pytest.mark.parametrize("bound", [{"plus": 1}, "off"])
def test_a_stage_waits_for_an_outcome_that_nobody_posts(bound):
    config = config_with({"outcomes": {"resolved": {}}, "bound": bound})
    rollout, counts = counted(paying(), paying(), 10, config)
    reason = waiting_for(rollout, counts, judge(rollout, counts, config.canary))
    assert reason.startswith("the outcome `resolved`, which none of the canary's")


def test_a_check_shows_the_limit_of_the_figures_beside_it():
    def has_two_answers(total):
        return paying(answer=SETTLED if total < 58 else SETTLED.replace("mail", "post"))(total)

    checks = judge(*counted(has_two_answers, paying(), 200), CONFIG.canary)
    [check] = (each for each in checks if each.name == "answers")
    assert 0.1 < check.canary - check.primary < 0.4
    assert (check.state, check.limit) == ("ok", "+0.4")
