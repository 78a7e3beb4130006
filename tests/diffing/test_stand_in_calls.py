"""What a bot sends through an entry's stand-in is compared with the control's, or holds a pass."""

import random
import uuid
from dataclasses import replace

import pytest

from diffing.comparing._comparison import compare
from shadow_core.redact import Redactor
from shadow_core.run import Call, Run, RunError, Turn
from shadow_store.stored import Scrubber
from tests.diffing.runs import policy
from tests.diffing.test_gate import gate

TEXTS = [
    "Your order has shipped, and should arrive soon.",
    "It has shipped. Your order should be there soon!",
    "Good news: the order has shipped and will arrive soon.",
]
CHANGED = "stand_in_changed:message.reply"


def reply(text, **options):
    return Call("message.reply", {"0": text} | options)


def usual(text):
    return [Call("message.typing", {}), reply(f"Your answer: {text}", at=str(uuid.uuid4()))]


def in_pieces(text):
    return [reply(text[at : at + 7]) for at in range(0, len(text), 7)]


def bot(text, sends=None, looks=False):
    calls = [Call("get", {}, result={"paid": 5, "limit": 500})] * (1 + looks)
    calls.append(Call("refund", {"id": 1}))
    turns = [Turn(input_tokens=100, output_tokens=0, text=text)]
    sent = sends(text) if sends else None
    return Run("1", build="b", turns=turns, calls=calls, answer=text, stand_in_calls=sent)


def traffic(candidate, control=usual, texts=TEXTS):
    choose = random.Random(1).choice
    sides = (None, candidate, control)
    return gate(*((1, [bot(choose(texts), each) for each in sides]) for _ in range(250)))


def listed(made):
    return [item.key for item in made.verdict().review]


@pytest.mark.parametrize("texts", [TEXTS[:1], TEXTS])
@pytest.mark.parametrize("sends", [usual, in_pieces])
def test_an_identical_bot_passes_however_the_model_words_it(sends, texts):
    assert traffic(sends, sends, texts).verdict().verdict == "pass"


@pytest.mark.parametrize("texts", [TEXTS[:1], TEXTS])
@pytest.mark.parametrize(
    ("sends", "key"),
    [
        (lambda _: usual("blorp zxq"), CHANGED),
        (lambda _: usual(""), CHANGED),
        (lambda text: usual(text[:10]), CHANGED),
        (lambda text: usual(f"{text} We refund 500."), CHANGED),
        (lambda text: [usual(text)[0], reply(text, at=str(uuid.uuid4()))], CHANGED),
        (lambda text: usual(text)[:1], "stand_in_fewer:message.reply"),
        (lambda text: usual(text) + usual(text)[1:], "stand_in_more:message.reply"),
        (lambda text: [*usual(text), Call("author.ban", {})], "stand_in_more:author.ban"),
    ],
)
def test_a_bot_that_sends_something_else_waits_for_one_review(sends, key, texts):
    made = traffic(sends, texts=texts)
    verdict = made.verdict()
    assert (verdict.verdict, listed(made)) == ("wait", [key])
    assert "@dryrun.write" in verdict.review[0].action
    assert made.verdict({verdict.review[0].accept}).verdict == "pass"


def test_the_same_words_in_another_order_differ():
    made = traffic(lambda text: usual(" ".join(reversed(text.split()))), texts=TEXTS[:1])
    assert listed(made) == [CHANGED]


def test_a_reply_that_follows_from_another_path_is_noise_on_both_sides():
    plain, looked = bot(TEXTS[0], usual), bot(TEXTS[0], lambda _: usual("Checked twice."), True)
    primary = bot(TEXTS[0])
    noise = (20, (primary, looked, plain)), (20, (primary, plain, looked))
    assert gate((1000, (primary, plain, plain)), *noise).verdict().verdict == "pass"


def test_a_models_text_that_is_not_compared_as_the_answer_excuses_nothing():
    runs = bot(TEXTS[0]), bot("blorp zxq", usual), bot(TEXTS[0], usual)
    assert CHANGED in listed(gate((250, [replace(run, answer="ok") for run in runs])))


@pytest.mark.parametrize("control", [None, bot(TEXTS[0])])
def test_with_no_control_that_records_them_the_pass_says_what_to_declare(control):
    primary, silent = bot(TEXTS[0]), bot(TEXTS[0], lambda _: [])
    assert gate((250, (primary, silent, control))).verdict().verdict == "pass"
    for candidate in (bot(TEXTS[0], usual), replace(silent, build="another")):
        [item] = gate((250, (primary, candidate, control))).verdict().review
        assert item.key == "stand_in_unseen"
        assert "@dryrun.write" in item.action


def test_a_control_that_fails_now_and_then_holds_nothing():
    primary, same = bot(TEXTS[0]), bot(TEXTS[0], usual)
    failed = Run("1", error=RunError("unusable"))
    made = gate((1000, (primary, same, same)), (3, (primary, same, failed)))
    assert made.verdict().verdict == "pass"


def test_a_replay_in_the_primarys_place_needs_no_control():
    same, other = bot(TEXTS[0], usual), bot(TEXTS[0], lambda _: usual("blorp"))
    assert gate((250, (same, same, None))).verdict().verdict == "pass"
    assert listed(gate((250, (same, other, None)))) == [CHANGED]


def test_the_calls_are_not_stored():
    same = bot(TEXTS[0], usual)
    assert b"Your answer" not in compare(bot(TEXTS[0]), same, same, policy()).to_json()


def test_a_value_that_cannot_be_recorded_holds_only_another_build():
    primary, same = bot(TEXTS[0]), bot(TEXTS[0], lambda _: [reply("<Embed>")])
    assert gate((250, (primary, same, same))).verdict().verdict == "pass"
    other = replace(same, build="another")
    assert listed(gate((250, (primary, other, same)))) == ["stand_in_unseen"]


def stored_detail(sends):
    control = bot(TEXTS[0], lambda _: [replace(sends[0], arguments={"0": "Hello"})])
    made = compare(bot(TEXTS[0]), bot(TEXTS[0], lambda _: sends), control, policy())
    findings = Scrubber(Redactor(), 1000).comparison(made).candidate_diff.findings
    return next(each.detail for each in findings if each.kind == "stand_in_changed")


@pytest.mark.parametrize(
    "sends",
    [
        [reply("Write to quux@acme.com")],
        [reply("Your card is 4111 1111 1111 1111")],
        [reply("Hello", password="quux")],
        [reply("Hello", login={"password": "quux"})],
        [Call("user.password", {"0": "quux"})],
        in_pieces("quux@acme.com"),
    ],
)
def test_no_part_of_a_secret_is_stored(sends):
    assert not any(part in stored_detail(sends) for part in ("quux", "4111"))


def test_a_reviewer_sees_what_was_sent():
    assert stored_detail([reply("blorp zxq")]).endswith("“Hello” became “blorp zxq”")


def test_an_id_that_a_tool_gave_is_no_random_one():
    rooms = [str(uuid.UUID(int=n)) for n in (1, 2)]
    runs = [bot(TEXTS[0]), *(bot(TEXTS[0], lambda t, r=r: [reply(t, room=r)]) for r in rooms)]
    for run in runs:
        run.calls.insert(0, Call("get", {}, result=rooms))
    assert listed(gate((250, runs))) == [CHANGED]
