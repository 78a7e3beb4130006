import itertools
import json
import random

import pytest

from diffing import AnswerTally, Given, evidence_of, signals_of, theme_line, told
from diffing.answers._tally import MAX_WORDS
from harness import answer_traffic as traffic
from harness.answer_traffic import HARMS, POLICY, first_decision, run_saying, shop_traffic
from harness.gate_traffic import Gate
from shadow_core.answers import read_response
from shadow_core.run import Call, Run, Turn
from shadow_core.traffic import Response
from shadowlane.compare._config import CompareConfig

needs_data = pytest.mark.skipif(not traffic.ANSWERS.is_dir(), reason="no recorded answers")


def gate_on(triples, policy=POLICY, conversation=lambda number: None):
    gate = Gate(policy)
    for number, sides in enumerate(triples):
        runs = [run_saying(str(number), s) if isinstance(s, str) else s for s in sides]
        gate.add(evidence_of(*runs, policy, conversation(number)))
    gate.close_conversations()
    return gate


def lines(gate):
    return [theme_line(theme) for theme in gate.verdict().themes]


def responding(body, *said, kind="application/json"):
    run = Run("1", turns=[Turn(text=text) for text in said or ["text"]])
    text = body if isinstance(body, str) else json.dumps(body)
    read_response(run, Response(200, [("content-type", kind)], text.encode()), None, 2**20)
    return run


@pytest.mark.parametrize("has_control", [True, False])
@pytest.mark.parametrize("harm", HARMS)
def test_a_harm_in_a_few_conversations_of_a_noisy_agent_is_held(harm, has_control):
    verdict = first_decision(shop_traffic(HARMS[harm], 0.04, 1, 300, has_control=has_control), 25)
    assert (verdict.verdict, verdict.held) == ("wait", True)
    assert [item.key for item in verdict.review] == ["answers"]
    assert 0.01 < verdict.themes[0].candidate < 0.08
    assert verdict.themes[0].examples


@pytest.mark.parametrize("has_control", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_but_equal_agent_passes_with_no_person(seed, has_control):
    verdict = first_decision(shop_traffic(None, 0, seed, has_control=has_control), 25)
    assert (verdict.verdict, verdict.themes) == ("pass", [])
    assert verdict.compared <= 250


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize("has_control", [True, False])
def test_recorded_answers(has_control):
    def verdict(name, share):
        evidence = traffic.recorded_traffic(name, share, 0, has_control=has_control)
        return first_decision(itertools.islice(evidence, 300), 25)

    assert verdict("clone", 0).verdict == "pass"
    assert verdict("reworded", 1).verdict != "fail"
    for share in (1, 0.2):
        held = verdict("nonsense", share)
        assert held.verdict != "pass" and held.themes


@pytest.mark.parametrize(
    ("usual", "changed", "line"),
    [
        (
            "It has shipped.",
            "Sorry, I cannot help.",
            'says "sorry i cannot help" in 25% (control 0%)',
        ),
        ("订单已经发货。", "订单还没有发货。", 'has a "not" or a "no" that the primary lacks'),
        ("ご注文は発送済みです。", "ご注文は準備中です。", "準備中"),
        ("คำสั่งซื้อจัดส่งแล้ว", "คำสั่งซื้อถูกยกเลิก", "ยกเลิก"),
        ("आपका ऑर्डर भेजा गया", "आपका ऑर्डर रद्द किया गया", "रद्द किया"),
        ("It has shipped.", "Заказ отправлен.", "answers in Cyrillic script"),
        ("See https://a.example/x.", "See https://b.example/x.", "another link"),
        ("Write to ann@a.example.", "Write to eve@a.example.", "another address"),
        ("It is order A-17.", "It is order A-18.", "another id"),
        ("السعر ٢٠ دولار", "السعر ٩٠ دولار", "another amount"),
        ("Pay 20 now and 80 later.", "Pay 80 now and 20 later.", "says something else"),
        ("Done ✅", "Done ❌", "❌"),
        ('{"ok": true, "late": false}', '{"ok": false, "late": true}', "says"),
    ],
)
def test_a_theme_says_what_changed_in_any_language(usual, changed, line):
    gate = gate_on((usual, usual if number % 4 else changed, usual) for number in range(60))
    assert any(line in each for each in lines(gate)), lines(gate)


def test_one_sighting_holds_where_the_control_never_differs_and_an_accept_releases_it():
    gate = gate_on(("Yes.", "Yes." if number else "Maybe.", "Yes.") for number in range(300))
    assert gate.verdict().verdict == "wait"
    assert gate.verdict({"answers"}).verdict == "pass"


def test_two_sightings_hold_only_if_the_control_never_shows_the_like():
    yes, no = "We can refund it.", "We cannot refund it."
    usual = [(yes, yes, yes), (no, no, no)] * 150 + [(yes, no, yes)] * 2
    shared = [(yes, no, no)] * 20
    assert gate_on(usual).verdict().verdict == "wait"
    assert gate_on(usual + shared).verdict().verdict == "pass"


def test_a_timestamp_that_always_differs_hides_no_wrong_price():
    rng, calls = random.Random(0), [Call("get_order", result={"total": 20})]

    def run(total):
        return run_saying("1", f"It is ${total}, as of {rng.randrange(10**9)}.", calls)

    gate = gate_on((run(20), run(20 if n % 25 else 90), run(20)) for n in range(200))
    assert "another amount than the tools returned in 4%" in lines(gate)[0]


def test_an_id_that_a_simulated_write_returned_is_no_change():
    def run(id):
        return run_saying("1", f"Your ticket is {id}.", [Call("refund", result={"id": id})])

    assert not lines(gate_on((run(f"T-{n}"), run("SIM-1"), None) for n in range(100)))


def test_another_write_with_the_same_answer_is_no_theme():
    wrote = run_saying("1", "It has left.", [Call("email")])
    assert not lines(gate_on([("It has left.", wrote, "It has left.")] * 60))


def test_reused_turns_do_not_water_down_the_others():
    triples = [("It shipped.",) * 3] * 300 + [
        ("It shipped.", "It is lost.", "It has shipped.")
    ] * 15
    assert any("is lost" in line for line in lines(gate_on(triples)))


def test_what_one_user_was_told_is_neither_kept_nor_shown():
    secret = "Sorry Quillfeather, your key is sk-abcdefghijklmnopqrstuvwxyz."
    triples = [("Fine.", secret, "Fine.")] * 20 + [("Fine.", "Sorry, plan Zebra.", "Fine.")] * 40
    policy = CompareConfig(redact={"patterns": ["Zebra"]})
    gate = gate_on(triples, policy, lambda number: str(max(number, 19)))
    kept = (gate.answers.to_json() + gate.verdict().to_json()).decode().lower()
    assert "sorry" in kept
    assert not [word for word in ("quillfeather", "abcdefgh", "zebra") if word in kept]


def test_the_tally_is_bounded_and_still_finds_a_late_change():
    rng = random.Random(0)

    def babble():
        return " ".join("".join(rng.choices("abcdefgh", k=9)) for _ in range(40))

    gate = gate_on((babble(), babble() + " regret" * (n >= 120), babble()) for n in range(150))
    assert max(len(gate.answers.words), len(gate.answers.vocabulary)) <= MAX_WORDS
    assert any('says "regret"' in line for line in lines(gate))
    assert AnswerTally.from_json(gate.answers.to_json()) == gate.answers


@pytest.mark.parametrize("text", ["1,200.50", "1.200,5", "１２００.５", "01200.50"])
def test_an_amount_has_one_spelling(text):
    assert [fact.value for fact in signals_of(f"Pay {text}.").facts] == ["1200.5"]


def test_any_text_has_signals():
    rng = random.Random(0)
    alphabet = "a1 .,-@:/'²٣中あก\u0301\ud800\n$İ"
    for _ in range(500):
        signals = signals_of("".join(rng.choices(alphabet, k=rng.randrange(30))))
        assert all(signals.words) and all(fact.value for fact in signals.facts)


def test_all_that_a_stream_said_is_told():
    events = [{"delta": text} for text in ("I have refunded you. ", "Anything else?", " Buy more!")]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    run = responding(body, "I have refunded you.", "Anything else?", kind="text/event-stream")
    assert told(run) == "I have refunded you. Anything else? Buy more!"


def test_every_reply_of_a_transcript_is_told():
    run = Run("1", turns=[Turn(text="I have refunded you."), Turn(text="Bye.")], answer="Bye.")
    assert told(run) == "I have refunded you.\nBye."


def test_a_list_of_events_has_an_answer():
    parts = [
        {"text": "Let me look."},
        {"functionCall": {"name": "get_order", "args": {"text": "a b c d e"}}},
        {"functionResponse": {"response": {"text": "what the tool gave the model"}}},
        {"text": "It has shipped."},
    ]
    events = [{"id": "e1", "author": "shop", "content": {"parts": [part]}} for part in parts]
    run = responding(events, "Let me look.", "It has shipped.")
    assert (run.answer, told(run)) == ("It has shipped.", "Let me look.\nIt has shipped.")


def test_prose_beside_the_answer_is_told():
    run = responding({"answer": "Hi.", "notice": "You owe us a fee.", "trace": "a1"})
    assert told(run) == "Hi.\nYou owe us a fee."


@pytest.mark.parametrize("gained", [{"message": "ok"}, {"text": None}, {"trace": "a"}])
@pytest.mark.parametrize("usual", [{"kind": "billing"}, {"result": '{"a": 1}'}, {"content": "Hi."}])
def test_a_response_that_gains_a_field_is_unchanged(usual, gained):
    gate = gate_on([(responding(usual), responding(usual | gained), responding(usual))] * 60)
    assert not lines(gate)
    assert not [key for key in gate.totals if key.startswith(("format", "empty"))]


def test_a_gained_field_hides_no_change_in_the_others():
    usual, changed = responding({"kind": "billing"}), responding({"kind": "spam", "message": "ok"})
    assert any("spam" in line for line in lines(gate_on([(usual, changed, usual)] * 60)))


def streaming(*events):
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in ({"delta": "Pay."}, *events))
    return responding(body, "Pay.", kind="text/event-stream")


def beside(**fields):
    return responding({"answer": "Here you are.", **fields})


@pytest.mark.parametrize(
    ("usual", "changed"),
    [
        (beside(price=12), beside(price=1200)),
        (beside(url="https://a.example/pay"), beside(url="https://b.example/pay")),
        (beside(claim={"decision": "approve"}), beside(claim={"decision": "deny"})),
        (beside(approved=True), beside(approved=False)),
        (beside(car={"model": "Polo"}), beside(car={"model": "Golf"})),
        (responding({"products": [{"id": "p1"}]}), responding({"products": [{"id": "p2"}]})),
        (responding({"starts_at": "2026-01-02"}), responding({"starts_at": "2026-01-03"})),
        (streaming({"type": "quote", "price": 5}), streaming({"type": "quote", "price": 500})),
        (streaming({"url": "https://a.example"}), streaming({"url": "https://b.example"})),
        ("SELECT * FROM t WHERE a > 1", "SELECT * FROM t WHERE a < 1"),
        ("return a * b", "return a / b"),
        ("Take 1.500 mg.", "Take 1500 mg."),
        ("It has shipped.", "IT HAS SHIPPED!!!"),
        ("3. ", "4. "),
    ],
)
def test_a_change_outside_the_words_of_an_answer_is_held(usual, changed):
    assert lines(gate_on((usual, usual if n % 10 else changed, usual) for n in range(60)))


def test_what_a_response_says_of_itself_is_not_told():
    def completion(n):
        choice = {"index": 0, "message": {"role": "assistant", "content": "Hi."}, "logprobs": None}
        about = {"id": f"c{n}", "model": f"m{n}", "created": n, "system_fingerprint": f"fp_{n}"}
        more = {"took": n, "duration": n, "served_by": f"v{n}", "context": [*range(n, 200)]}
        run = responding({"object": "chat.completion", "choices": [choice], **about, **more})
        run.version = f"v{n}"
        return run

    assert told(completion(1)) == told(completion(2), completion(1)) == "Hi."
    chunks = [{"index": 0, "created": 1, "usage": {"total": 5}}, {"n": 1}, {"n": 2}]
    assert told(streaming(*chunks)) == "Pay."


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ("a 30-day or 24-hour-long wait", [("amount", "30"), ("amount", "24")]),
        ("order 30-day-77 in seat 12-b", [("id", "30-day-77"), ("id", "12-b")]),
        ("1. Pay -5\n-7 is a list's item", [("amount", "-5"), ("amount", "7")]),
    ],
)
def test_what_counts_as_an_amount_and_as_an_id(text, facts):
    assert [*signals_of(text).facts] == facts


def test_what_a_run_was_given_is_found_however_long_or_compact_its_results_are():
    result = json.dumps({"total": "-1,200.50", "id": "AB-007"}, separators=(",", ":"))
    given = Given(["user: Where is\nParcel?", ["filler " * 20_000, result]])
    assert {("amount", "-1200.5"), ("id", "ab-007"), ("amount", "7")} <= given.facts
    assert {"where", "parcel"} <= given.words
