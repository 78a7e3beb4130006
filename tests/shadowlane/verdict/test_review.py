"""The review list and its accepts, through the store, the hub and each form of a report."""

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from diffing import Theme, Verdict
from harness import live_gate
from harness.runs import made_up
from shadow_core.run import Call
from shadowlane.hub.app import create_app
from shadowlane.hub.families import Families
from shadowlane.verdict import metrics
from shadowlane.verdict.reports import Format, Report, show
from tests.shadowlane.alerts.rig import config_of

AMOUNT = "changed_effect:refund:amount"


@pytest.fixture
async def hub(redis_url, agent_name):
    app = create_app(config_of(name=agent_name, redis_url=redis_url))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with app.router.lifespan_context(app), client:
        pair = await live_gate.deploy(app.state.store, "first")

        async def pay(amount, repeats=1):
            runs = [made_up(Call("refund", {"amount": each})) for each in (20, amount, 20)]
            await live_gate.record(app.state.store, pair, [runs], repeats)

        client.pay = pay
        yield client


async def items(hub):
    return (await hub.get("/v1/review")).json()["items"]


async def samples(hub, name):
    families = text_string_to_metric_families((await hub.get("/metrics")).text)
    own = (family for family in families if family.name == f"shadowlane_{name}")
    return [(sample.labels, sample.value) for family in own for sample in family.samples]


async def accept(hub, key, **signed):
    return (await hub.post("/v1/findings/accept", json={"key": key, **signed})).json()


async def test_an_accept_holds_again_for_a_larger_change_and_can_then_be_widened(hub):
    await hub.pay(20.01, 300)
    (item,) = await items(hub)
    assert "up by at most 2%" in item["detail"]
    assert (await accept(hub, AMOUNT, by="ann"))["verdict"] == "pass"

    await hub.pay(2000)
    (again,) = await items(hub)
    assert "beyond what was accepted" in again["detail"]
    assert again["examples"][0] not in item["examples"]
    kinds = {labels["kind"]: n for labels, n in await samples(hub, "review_items")}
    assert (kinds["finding"], kinds["untested"], sum(kinds.values())) == (1, 0, 1)
    assert "a factor of at most 100" in (await hub.get("/review")).text

    verdict = await accept(hub, AMOUNT, by="bob")
    assert (verdict["verdict"], await items(hub)) == ("pass", [])
    assert any("accepted by bob" in line for line in verdict["rests_on"])


async def test_an_accept_from_the_list_leaves_out_what_came_after_it_was_read(hub):
    await hub.pay(20.01, 300)
    (item,) = await items(hub)
    await hub.pay(2000)
    assert (await accept(hub, f"{item['key']}@{item['covers']}"))["verdict"] == "wait"


async def test_themes_are_metrics_by_kind_and_hold_no_word_of_an_answer(hub):
    await hub.pay(20, 300)
    assert await samples(hub, "theme_ratio") == []
    words = 'zebra"} 1\nforged{a="'
    themes = [
        Theme("answers:says:0a1b", f'says "{words}"', 0.3, 0.01),
        Theme("answers:says:2c3d", 'says "zebra"', 0.6, 0.02),
        Theme("answers:named:4e5f", words, 0.2),
        Theme("answers:script:greek", "answers in Greek script", 0.1, 0.0),
        Theme("answers:other:amount", "gives another amount", 0.4, 0.0),
    ]
    out = Families("shop")
    metrics._review(Verdict("wait", "", themes=themes), out, {})
    found = [each for family in out.collect() for each in family.samples]
    assert "zebra" not in str(found)
    assert {
        (each.labels["theme"], each.labels["side"]): each.value
        for each in found
        if "theme" in each.labels
    } == {
        ("says", "candidate"): 0.6,
        ("says", "control"): 0.02,
        ("named", "candidate"): 0.2,
        ("script", "candidate"): 0.1,
        ("script", "control"): 0.0,
        ("other:amount", "candidate"): 0.4,
        ("other:amount", "control"): 0.0,
    }


async def test_a_key_that_names_nothing_is_refused(hub):
    await hub.pay(20, 300)
    assert (await hub.post("/v1/findings/accept", json={"key": "higher:x"})).status_code == 404


@pytest.mark.parametrize("form", list(Format))
async def test_each_form_gives_the_review_and_then_the_grounds_of_the_pass(hub, form, capfd):
    await hub.pay(20.01, 300)
    show(Report(Verdict.from_dict((await hub.get("/v1/verdict")).json())), form)
    assert "up by at most 2%" in capfd.readouterr().out
    show(Report(Verdict.from_dict(await accept(hub, AMOUNT, by="ann", note="rounding"))), form)
    printed = capfd.readouterr().out
    for said in ("Conversations counted: 300", "accepted by ann", "rounding", "may not have shown"):
        assert said in printed
    assert "accepted by ann" in (await hub.get("/")).text
