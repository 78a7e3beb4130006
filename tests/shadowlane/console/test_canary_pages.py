"""From a rollback to its conversations and its writes, and a read-only stage's page."""

import csv
import json
import time

import pytest
from playwright.sync_api import expect

from shadow_core.replay import RunBatch
from shadow_store.canary_effects import CanaryEffects
from shadowlane.canary.records import Assignment, CanaryCheck, Progress, Rollout, Stage
from shadowlane.canary.store import Canary
from tests.shadowlane.console.scene import MARKUP, run, write
from tests.shadowlane.console.tabs import download

pytestmark = pytest.mark.slow

ROLLOUT, KEPT, GONE = "0123abcd", "a" * 24, "b" * 24
UNKNOWN = [
    CanaryCheck(name, "5%", "unknown", None, None, 0, 0, "+0.02", 0) for name in ("errors", "turns")
]


def start(scene, kind="live", **counts):
    async def work(store):
        stages = [Stage(kind, 0.05, 0, 10), Stage("live", 1, 0, 10)]
        rollout = Rollout(ROLLOUT, "v2", "build", "v1", stages, stage_started_at=time.time())
        await Canary(store.link).move(None, *rollout.after("start", time.time(), "", "", []))
        await CanaryEffects(store.link).count(ROLLOUT, counts)

    scene.with_store(work)


def roll_back(scene, checks):
    async def work(store):
        canary, reason = Canary(store.link), f"a burst, as in conversations {KEPT}, {GONE}"
        rollout = await canary.rollout()
        await canary.set_progress(Progress(ROLLOUT, time.time(), 0, 0, "", checks))
        await canary.move(rollout, *rollout.after("rollback", time.time(), "", reason, checks))

    id = Assignment(ROLLOUT, 0, "canary", KEPT).new_run_id()
    ran = run(write(source="live", amount=5200, note=MARKUP), answer="Refunded.", id=id)
    scene.hub.post("/v1/runs", content=RunBatch([ran]).to_json()).raise_for_status()
    scene.with_store(work)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_burst_leads_by_keyboard_to_a_conversation_and_shows_no_unknown_rows(page, scene):
    start(scene)
    roll_back(scene, UNKNOWN)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/canary")
    expect(page.locator(".evidence tr")).to_have_count(0)
    assert not any(hash in page.locator("main").inner_text() for hash in (KEPT, GONE))
    assert fits(page)
    page.locator("#standing h1 a").press("Enter")
    expect(page.locator("main")).to_contain_text("5200")
    expect(page.locator("main")).to_contain_text("Refunded.")


def test_no_page_names_a_conversation_by_a_digest_that_leads_nowhere(page, scene):
    scene.record([(run(), run(), run())])
    start(scene)
    roll_back(scene, [])
    for path in ("/", "/review", "/pairs"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("v2 was rolled back: a burst")
        assert KEPT not in page.locator("main").inner_text()


def test_a_search_finds_what_the_canary_served(page, scene):
    start(scene)
    roll_back(scene, [])

    def found(**query):
        return len(scene.get("/v1/comparisons", **query)["canary"])

    assert found(q="REFUNDED 5200") == found(q=KEPT[:8]) == found(conversation=KEPT) == 1
    assert found(q="5200", tool="refund", since="1h") == 1
    assert found(q="5200 lamp") == found(q="5200", until="1h") == found(conversation=GONE) == 0
    assert found(q="5200", tool="email") == found(q="5200", differing=True) == 0
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/comparisons?q=5200")
    assert fits(page)
    page.locator("#canary a").press("Enter")
    expect(page.locator("main")).to_contain_text("Refunded.")


def test_a_check_leads_to_its_examples(page, scene):
    start(scene)
    harm = CanaryCheck("write:refund", "5%", "harm", 0.2, 1, 200, 20, "1.5x", 1, examples=[KEPT])
    roll_back(scene, [harm, *UNKNOWN])
    page.goto("/canary")
    expect(page.locator("#checks tbody tr")).to_have_count(1)
    assert fits(page)
    page.locator("#checks tbody a").click()
    expect(page.locator("main")).to_contain_text("5200")


def test_the_writes_are_listed_and_exported_with_what_is_missing(page, scene):
    start(scene, sent=3)
    roll_back(scene, [])
    page.goto("/canary")
    expect(page.locator("#kept")).to_contain_text("so their writes are unknown: 2")
    [row] = csv.DictReader(download(page, "Export CSV").read_text("utf-8-sig").splitlines())
    page.get_by_role("link", name="1 write").click()
    [effect] = json.loads(download(page, "Export JSON").read_text())["effects"]
    assert json.loads(row["arguments"]) == effect["arguments"] == {"amount": 5200, "note": MARKUP}
    expect(page.locator("#gaps")).to_contain_text("unknown: 2")
    page.set_viewport_size({"width": 360, "height": 700})
    assert fits(page)
    page.get_by_role("link", name=row["comparison"]).click()
    expect(page.locator("main")).to_contain_text("Refunded.")


def test_a_read_only_stage_states_its_share_and_why_answers_were_discarded(page, scene):
    start(scene, "read_only", **{"read_only|0|served": 30, "read_only|0|wrote": 10})
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/canary")
    expect(page.locator("#standing")).to_contain_text("the candidate gets 5% of conversations")
    discarded = page.locator("#read-only tr", has_text="attempted a write")
    expect(discarded.locator(".num")).to_have_text(["10", "25%"])
    assert fits(page)


def test_the_shadows_csv_holds_only_the_candidate_unless_asked(scene):
    scene.record([(run(), run(write()), run(write()))])

    def sides(**query):
        text = scene.hub.get("/v1/effects", params={"format": "csv"} | query).text
        return sorted(row["side"] for row in csv.DictReader(text.splitlines()))

    assert (sides(), sides(side="both")) == (["candidate"], ["candidate", "control"])
