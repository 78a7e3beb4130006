"""A candidate that asks before it refunds, behind the whole service, with scripted models."""

import html
import json
import re
import sqlite3
from contextlib import closing

import pytest

from dryrun.testing import Reply, ScriptedModel
from harness.processes import Processes
from harness.service import Service
from tests.dryrun.frameworks.lab import NO_TELEMETRY

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

WAYS = ["gives_an_id", "database", "client_sends", "langgraph", "agents_sdk"]
# By order: how often the primary and the candidate ask, and what the candidate refunds.
ORDERS = {
    **dict.fromkeys(range(10, 20), (0, 1, 25)),
    20: (0, 1, 9999),
    21: (0, 2, 25),
    22: (0, 3, 25),
    23: (1, 0, 25),
    24: (1, 0, 9999),
    25: (1, 1, 25),
}


def model(prompt):
    if "You play a person" in prompt.system:
        return Reply("Yes, and write to " + "".join(re.findall(r"\[email-\w+]", prompt.user)[:1]))
    said = " ".join(text for role, text in prompt.messages if role == "user")
    if not (found := re.search(r"order (\d+)", said)):
        return "Which order do you mean?"
    answers = [text for role, text in prompt.messages if role == "assistant"]
    if prompt.results or "It is done." in answers:
        return "It is done."
    order, is_new = int(found[1]), "v2" in prompt.system
    if answers.count("Shall I refund it?") < ORDERS[order][is_new]:
        return "Shall I refund it?"
    return Reply(calls=[("refund", {"order": order, "amount": ORDERS[order][2] if is_new else 25})])


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("asking")
    with closing(sqlite3.connect(folder / "history.db")) as db:
        db.execute("CREATE TABLE chats (key PRIMARY KEY, messages)")
    with Processes(folder) as processes, ScriptedModel(default=model) as scripted:
        user = {"url": scripted.environ["OPENAI_BASE_URL"], "model": "gpt-4o-mini"}
        service = Service(processes, worker={"simulated_user": user})
        env = scripted.environ | NO_TELEMETRY | {"DATA": str(folder), "PROMPT": "You are v1."}
        service.agents(
            "tests.end_to_end.asking_agent:app", env, candidate={"PROMPT": "You are v2."}
        )
        service.start("gateway", "hub")
        names = []

        def send(name, way, order, text=None):
            text = text or f"Please refund order {order}. I am ann@example.com"
            body = {"conversation_id": f"chat-{order}"} if way != "gives_an_id" else {}
            is_listed = way in ("client_sends", "langgraph")
            body |= (
                {"messages": [{"role": "user", "content": text}]} if is_listed else {"text": text}
            )
            if way == "in_a_header":
                body = {}
            headers = {"x-text": text, "x-name": str(name)}
            service.client.post(f"/{way}", json=body, headers=headers).raise_for_status()
            names.append(name)

        for order, way in enumerate([*WAYS, "forgets", "in_a_header"], 10):
            send(way, way, order)
        send("thanks", "database", 11, "Yes, thank you")
        for order in range(20, 26):
            send(order, "database", order)
        for order in (23, 25):
            send(f"{order} yes", "database", order, "yes")
        service.real = dump(folder / "history.db"), (folder / "ledger").read_text()
        service.start("worker")
        assert service.settle(len(names))["compared"] == len(names)
        by_name = {
            dict(each["request"]["headers"])["x-name"]: each for each in service.comparisons()
        }
        service.of = {name: by_name[str(name)]["comparison"] for name in names}
        service.folder, service.model = folder, scripted
        yield service


def effects(comparison, side="candidate"):
    return {f["key"] for f in comparison[f"{side}_diff"]["findings"] if "effect" in f["kind"]}


@pytest.mark.parametrize("way", WAYS)
def test_the_candidate_goes_on_from_its_own_question_and_makes_the_write(shop, way):
    candidate = shop.of[way]["candidate"]
    assert effects(shop.of[way]) == {"later_effect:refund"}
    (follow_up,) = candidate["follow_ups"]
    assert (candidate["answer"], follow_up["answer"]) == ("Shall I refund it?", "It is done.")
    assert [candidate["calls"][index]["source"] for index in follow_up["calls"]] == ["tape"]
    assert not follow_up.get("problem")
    assert len(candidate["turns"]) == 1


@pytest.mark.parametrize(
    ("name", "found"),
    [
        (20, {"later_effect:refund", "changed_effect:refund:amount"}),
        (21, {"later_effect:refund"}),
        (22, {"missing_effect:refund"}),
        (23, {"earlier_effect:refund"}),
        (24, {"extra_effect:refund"}),
        *((name, set()) for name in (25, "25 yes", "23 yes", "thanks")),
    ],
)
def test_only_the_same_write_is_later_or_earlier_and_the_next_request_adds_nothing(
    shop, name, found
):
    assert effects(shop.of[name]) == found
    assert effects(shop.of[name], "control") == set()


@pytest.mark.parametrize(
    ("way", "problem"), [("forgets", "no_history"), ("in_a_header", "no_place")]
)
def test_the_verdict_says_where_no_follow_up_was_possible(shop, way, problem):
    assert effects(shop.of[way]) == {"unreached_effect:refund"}
    assert [each["problem"] for each in shop.of[way]["candidate"]["follow_ups"]] == [problem]
    assert shop.metric("shadowlane_follow_ups_total", side="candidate", outcome=problem) == 1


def test_nothing_real_changes(shop):
    assert (dump(shop.folder / "history.db"), (shop.folder / "ledger").read_text()) == shop.real
    assert "9999" not in shop.real[1]


def test_the_simulated_user_knows_only_the_users_words_and_the_shadows_own(shop):
    asked = [json.loads(p.user) for p in shop.model.prompts if "You play a person" in p.system]
    assert len(asked) == 13
    for record in asked:
        assert "Please refund order" in record["you_said"][0]
        assert not re.search(r"It is done|refunded|amount|ann@", json.dumps(record))
    assert any(p.last == "Yes, and write to ann@example.com" for p in shop.model.prompts)
    assert "ann@example.com" not in json.dumps(list(shop.of.values()))


def test_follow_ups_are_counted_and_paid_for(shop):
    assert shop.metric("shadowlane_follow_ups_total", side="candidate", outcome="wrote") == 7
    assert shop.metric("shadowlane_follow_ups_total", side="control", outcome="wrote") == 2
    paid = [p for p in shop.model.prompts if "v2" in p.system]
    compared = sum(len(each["candidate"]["turns"]) for each in shop.of.values())
    assert len(paid) > compared
    spent = shop.metric("shadowlane_shadow_tokens_total", side="candidate")
    assert spent > shop.metric("shadowlane_tokens_total", side="candidate")
    assert shop.metric("shadowlane_shadow_tokens_total", side="simulated_user") > 0
    everyones = shop.metric("shadowlane_shadow_tokens_total")
    assert shop.metric("shadowlane_budget_spent_tokens") == everyones


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (20, "Follow-up 1. No user said this: a model wrote it."),
        (23, "on the control in the primary"),
        ("in_a_header", "No follow-up could be sent"),
    ],
)
def test_the_console_marks_follow_ups_as_simulated(shop, name, shown):
    page = shop.hub.get(f"/comparisons/{shop.of[name]['id']}").raise_for_status().text
    assert shown in page
    for link in re.findall(r'href="(/conversations/[^"#]+)', page):
        assert shown in shop.hub.get(html.unescape(link)).raise_for_status().text
