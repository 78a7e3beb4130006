"""On one hub: reading a conversation, finding one, and where a version stands."""

import time

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from shadow_core.cases.summary import SmokeResult
from shadow_core.changes import Change
from shadow_core.replay import Handshake
from shadow_core.run import Call, Raised, RunError
from shadow_core.traffic import conversation_digest
from shadow_store.status import AgentStatus
from shadowlane.canary.records import Rollout
from shadowlane.canary.store import Canary
from shadowlane.cases.store import CaseResults
from shadowlane.cli import build_app
from shadowlane.drills.store import DrillExample, DrillFinding, Drills
from shadowlane.explain.store import Explanations
from shadowlane.pacing.store import Paces
from shadowlane.verdict.causes import ShownChange, Sighting
from tests.shadowlane.console.scene import MARKUP, TOKEN, Scene, extra_refunds, read, run, write
from tests.shadowlane.console.tabs import refresh_until

pytestmark = pytest.mark.slow

KEY = "Thread-Anna-7"
REPLY = """## Your order
It is **{}**.
Anything else?

1. Pack it
2. [Print the label](http://127.0.0.1:9/label)

| item | price |
|:--|--:|
| Lamp | $52 |

![parcel](http://127.0.0.1:9/parcel.png)"""


@pytest.fixture(scope="module")
def running(module_processes):
    shares = (
        "missing_effects",
        "changed_effects",
        "extra_effects",
        "errors",
        "answers",
        "runaways",
    )
    limits = dict.fromkeys(shares, 0.6) | dict.fromkeys(("tokens", "turns", "cost", "latency"), 2.5)
    gate = {"min_compared": 1, "min_duration": 0, "limits": limits | {"cost": 1.6}}
    return Scene(module_processes, gate=gate, smoke={"cases": ["cases"]})


@pytest.fixture
def check(scene, monkeypatch):
    monkeypatch.setenv("SHADOWLANE_TOKEN", TOKEN)
    command = ["check", "--hub", scene.url("hub")]
    return lambda *more: CliRunner().invoke(build_app(), [*command, *map(str, more)])


def same(count=1, answer="Noted."):
    return [[run(read(), answer=answer) for _ in range(3)] for _ in range(count)]


def long_conversation(scene):
    """It parts in the middle, where the request's header holds the key."""
    now = time.time()
    scene.record(same(12), at=now - 30, message="Hello,\nit is me.", conversation=KEY)
    replies = REPLY.format("too old"), REPLY.format("refunded") + f"\n\n{MARKUP}"
    parted = run(answer=replies[0]), run(write(), answer=replies[1]), run(answer=replies[0])
    _, [id] = scene.record([parted], at=now - 20, message=KEY, conversation=KEY)
    scene.record(same(12), at=now - 10, conversation=KEY)
    return id


def search(page, text):
    page.locator("[name=q]").fill(text)
    page.get_by_role("button", name="Search").click()
    page.wait_for_load_state()
    return page.locator("tbody a code[title]")


@pytest.mark.parametrize("where", ["console", "report"])
def test_a_conversation_has_its_key_and_opens_at_the_first_difference(
    page, scene, check, tmp_path, where
):
    long_conversation(scene)
    check("--html", tmp_path / "report.html")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/comparisons" if where == "console" else (tmp_path / "report.html").as_uri())
    asked = []
    page.on("request", note := lambda request: asked.append(request.url))
    page.get_by_role("link", name="conversation", exact=True).first.click()
    expect(page.locator("h1:visible")).to_have_text(f"Conversation {KEY}")
    expect(page.locator(".parted:visible [data-side=primary]")).to_be_in_viewport()
    expect(page.locator(".opening:visible")).to_be_focused()
    reply = page.locator(".parted:visible [data-side=candidate] .reply")
    expect(reply.locator("strong mark")).to_have_text("refunded")
    expect(reply.locator("ol li")).to_have_count(2)
    expect(reply.locator("td")).to_have_text(["Lamp", "$52"])
    assert "refunded.\nAnything else?" in reply.inner_text()
    assert "Print the label (http://127.0.0.1:9/label)" in reply.inner_text()
    assert page.locator(".said:visible").first.inner_text() == "Hello,\nit is me."
    assert page.locator("main :is(img, #hit), .reply a").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.remove_listener("request", note)
    assert [url for url in asked if "127.0.0.1:9/" in url] == []
    page.get_by_role("link", name="Read from the start").click()
    expect(page.locator(".said:visible").first).to_be_in_viewport()


def test_a_key_that_was_redacted_stays_so_and_still_finds_its_conversation(page, scene):
    email = "anna@shop.example"
    scene.record(same(), message=email, conversation=email)
    page.goto("/comparisons")
    expect(search(page, email)).to_have_count(1)
    page.get_by_role("link", name="conversation").click()
    expect(page.locator(".heading")).to_contain_text(f"digest {conversation_digest(email)}")
    assert email not in page.content()


def test_search_finds_what_any_version_stored(page, scene):
    parted = long_conversation(scene)
    looked_up = Call("track", {}, "read", result={"carrier": "Nordpost"})
    declined = Call("pay", {}, "read", "raised", raised=Raised("bank:Declined", "card is blocked"))
    crashed = run(declined, error=RunError("crash", "KeyError: postcode"))
    _, [failed] = scene.record([(run(looked_up), crashed, run(looked_up))])
    _, [later] = scene.record(same(), version="v3", conversation=KEY)
    wanted = {
        "nordpost": [failed],
        "postcode DECLINED": [failed],
        '"card is blocked" nordpost': [failed],
        '"blocked is card"': [],
        "nordpost lamp": [],
        '"it is refunded" anna': [parted],
    }
    for q, ids in wanted.items():
        found = scene.get("/v1/comparisons", q=q)["comparisons"]
        assert [each["id"] for each in found] == ids, q
    page.goto("/comparisons")
    expect(page.locator("tbody a code[title]")).to_have_text([later])
    expect(search(page, "thread-ANNA")).to_have_count(26)
    expect(search(page, conversation_digest(KEY)[:8])).to_have_count(26)
    page.get_by_role("link", name="conversation").last.click()
    expect(page.locator(".heads")).to_contain_text(["v2", "v3"])
    page.go_back()
    page.get_by_label("Only v3 against v1").check()
    expect(search(page, "nordpost")).to_have_count(0)
    expect(page.locator("#notes")).to_have_text("Comparisons of other versions match.")


def test_an_empty_search_gives_only_true_causes(page, scene):
    pair, _ = scene.record(same())
    page.goto("/comparisons")
    search(page, "zebra")
    expect(page.locator("main")).to_contain_text("None matches.")
    expect(page.locator("#notes")).to_have_count(0)
    search(page, "from anna@shop.example")
    expect(page.locator("#notes")).to_contain_text("redacted")

    async def pace(store):
        await Paces(store.link).set_rate(pair, 0)
        assert not await Paces(store.link).choose(conversation_digest(KEY), "run", time.time())

    scene.with_store(pace)
    scene.record([], skipped={"paced": 7})
    search(page, "zebra")
    expect(page.locator("#notes")).to_contain_text("7 requests were paced")
    search(page, KEY)
    expect(page.locator("#notes")).to_contain_text(f"The conversation {KEY} was paced")
    page.goto(f"/conversations/{KEY}")
    expect(page.locator("#problem")).to_contain_text("was paced")


@pytest.mark.parametrize("path", ["/comparisons", "/effects"])
def test_a_time_that_cannot_be_read_keeps_the_form(page, scene, path):
    scene.record(extra_refunds(1))
    page.goto(f"{path}?tool=refund&since=last+tuesday")
    expect(page.locator("main [role=alert]")).to_contain_text("'last tuesday' is not a time")
    expect(page.locator("[name=tool]")).to_have_value("refund")
    page.locator("[name=since]").fill("yesterday 9:30")
    page.locator("[name=until]").fill("now")
    page.locator("[name=until]").press("Enter")
    expect(page.locator("tbody a code[title]")).to_have_count(1)


def passing(scene, version="v2", primary="v1"):
    trios = [[run(write()) for _ in range(3)] for _ in range(40)]
    return scene.record(trios, version, primary=primary)[0]


def roll_out(scene, *actions, version="v2", why="errors rose"):
    """Takes the latest rollout through `actions`."""

    async def work(store):
        canary, now = Canary(store.link), time.time()
        for action in actions:
            before = rollout = await canary.rollout()
            if action == "start":
                id, stages = f"{len(await canary.transitions(99)):08}", store.config.canary.plan()
                rollout = Rollout(id, version, "build", "v1", stages, started_at=now)
            assert await canary.move(before, *rollout.after(action, now, "", why, []))

    scene.with_store(work)


def standing(page, path):
    page.goto(path)
    return page.locator("#verdict > strong").text_content()


def test_a_build_that_was_rolled_back_is_never_told_to_go_ahead(page, scene, check, tmp_path):
    pair = passing(scene)
    assert standing(page, "/") == "pass"
    roll_out(scene, "start")
    assert (check().exit_code, "Go ahead" in check().output) == (0, False)
    roll_out(scene, "rollback")
    refresh_until(page, "#verdict.fail")
    expect(page.locator("#verdict")).to_contain_text("v2 was rolled back: errors rose")
    result = check("--candidate", "v2", "--html", tmp_path / "report.html")
    assert (result.exit_code, result.output[:12]) == (1, "ROLLED BACK:")
    assert "Shadowlane: rolled back" in check("--format", "markdown").output
    assert standing(page, (tmp_path / "report.html").as_uri()) == "rolled back"
    status = CliRunner().invoke(build_app(), ["canary", "status", "--hub", scene.url("hub")])
    assert "Do not ship v2" in status.output
    passing(scene, "v3")
    roll_out(scene, "start", version="v3")
    assert standing(page, f"/?pair={pair}") == "rolled back"
    page.goto("/pairs")
    expect(page.locator("tbody .last .badge")).to_have_text(["pass", "rolled back"])


def test_a_version_that_shipped_says_so_whatever_its_evidence_was(page, scene):
    first, _ = scene.record(same())
    roll_out(scene, "start", "rollback")
    roll_out(scene, "start", why="forced, although this build of v2 was rolled back (errors rose)")
    assert standing(page, "/") == "wait"
    roll_out(scene, "approve", "approve")
    assert standing(page, "/") == "rolled out"
    roll_out(scene, "hand_over")
    scene.record([], version="v2", primary="v2")
    assert standing(page, "/") == "shipped"
    scene.record(same(), version="v3", primary="v2")
    roll_out(scene, "start", "rollback", version="v3")
    passing(scene, "v4", primary="v2")
    scene.record(same(), version="v5", primary="v4")  # deployed with no canary
    page.goto("/pairs")
    words = ["wait", "shipped", "rolled back", "shipped"]
    expect(page.locator("tbody .last .badge")).to_have_text(words)
    assert scene.get("/v1/verdict", pair=first)["verdict"] == "wait"  # no script may ship on it


def test_an_open_overview_gains_and_loses_cards_with_its_pair(page, scene):
    scene.record(same())
    page.goto("/")
    expect(page.locator(".what-changed")).to_have_count(0)
    pair, _ = scene.record(same(), version="v3")
    seen = Sighting([ShownChange(Change("line", "", None, "Be generous."), "a line")])
    scene.with_store(lambda store: Explanations(store.link).add_sighting(pair, seen))
    refresh_until(page, ".what-changed")
    page.locator(".what-changed h2").select_text()
    scene.record(same(), version="v4")
    refresh_until(page, "#verdict b:text('v4')")
    expect(page.locator(".what-changed")).to_have_count(0)


def test_a_fail_with_no_finding_names_its_check(page, scene):
    trios = same(40)
    for _, candidate, _ in trios:
        candidate.turns[0].cost = 0.029
    scene.record(trios)
    assert standing(page, "/") == "fail"
    assert scene.get("/v1/findings")["findings"] == []
    expect(page.locator("#findings")).to_contain_text("See the check cost")


def test_a_wait_gives_a_time_only_if_traffic_can_end_it(page, scene):
    scene.record([[run(write()) for _ in range(3)] for _ in range(3)])
    page.goto("/")
    expect(page.locator("#verdict")).to_contain_text("At the present rate")
    away = AgentStatus(time.time(), Handshake("shadow", "v2", "build"), "the candidate is away")
    scene.with_store(lambda store: store.status.report("worker", 3600, {"candidate": away}, None))
    page.goto("/")
    expect(page.locator("#verdict")).to_contain_text("the candidate is away")
    assert "present rate" not in page.content() and "to a verdict" not in page.content()
    assert scene.verdict()["seconds_needed"] is None


def test_the_overview_tells_of_smoke_runs_and_drills(page, scene):
    pair, [id] = scene.record(same())

    async def work(store):
        for name, passed in (("lookup", True), ("late order", False)):
            await CaseResults(store.link).put_smoke(SmokeResult(name, "", time.time(), passed))
        example = DrillExample(id, time.time(), "candidate", [], [], [])
        finding = DrillFinding("repeat:refund", "a repeated `refund`", "repeat")
        await Drills(store.link).add(pair, [finding], example)

    scene.with_store(work)
    page.goto("/")
    expect(page.locator("#notices")).to_contain_text("failed when last run: late order")
    expect(page.locator("#notices")).to_contain_text("a repeated refund in 1 drill (control 0)")
    page.get_by_role("link", name="Smoke runs").click()
    expect(page.locator("#smoke .badge.pass")).to_have_count(1)
    scene.hub.post("/v1/pause", json={})
    refresh_until(page, "#smoke .notice")
    expect(page.locator("#smoke .badge")).to_have_text(["fail", "not running"])
