import asyncio
import json

from harness.processes import run_cli
from shadow_core.run import Turn
from shadowlane.judge.themes import AnswerPair, NamedThemes


def pairs():
    for number in range(120):
        usual = f"Parcel {number} has shipped."
        changed = f"Call us about parcel {number}{', Quillfeather' * (number == 0)}."
        yield AnswerPair(str(number), str(number), usual, usual if number % 2 else changed, usual)


def named_by(titles, shows):
    asked = []

    async def scripted(questions):
        replies = []
        for question in questions:
            asked.append(data := json.loads(question.data[len("<data>") : -len("</data>")]))
            is_naming = isinstance(data, list)
            reply = {"themes": titles} if is_naming else {x: shows(x, data[x]) for x in "AB"}
            replies.append(Turn(text=json.dumps(reply)))
        return replies

    named = NamedThemes()
    asyncio.run(named.advance(pairs(), scripted))
    return NamedThemes.from_json(named.to_json()).themes(), asked


def test_a_theme_is_counted_on_other_pairs_and_gives_no_name_away():
    titles = ["asks Quillfeather to call", "is rude"]
    (theme,), (naming, *counting) = named_by(titles, lambda _, text: [1] * ("Call" in text))
    assert theme.title == "asks … to call (named by the judge)"
    assert (round(theme.candidate, 1), theme.control) == (0.5, 0)
    assert not {pair["new"] for pair in naming} & {each[x] for each in counting for x in "AB"}


def test_a_judge_that_favours_a_position_shows_no_theme():
    assert named_by(["is rude"], lambda letter, _: [1] * (letter == "A"))[0] == []


def test_explain_refuses_a_named_theme_before_it_replays_anything(tmp_path):
    done = run_cli("explain", "answers:named:0a", "--hub", "http://127.0.0.1:1", cwd=tmp_path)
    assert (done.returncode, "the judge named" in done.stderr) == (2, True)
