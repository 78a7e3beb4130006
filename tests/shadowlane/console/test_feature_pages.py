"""The pages on cases, backtests, causes and the canary, on a desk and on a phone."""

import time

import pytest
from playwright.sync_api import expect

from shadow_core.cases.summary import SmokeResult
from shadow_core.replay import Handshake
from shadow_store.status import AgentStatus
from shadowlane.backtest.results import BacktestResult, CandidateResult, WindowFacts
from shadowlane.cases.store import CaseResults
from shadowlane.verdict.live import assess
from tests.shadowlane.console import features
from tests.shadowlane.console.scene import MARKUP, extra_refunds, read, run, write
from tests.shadowlane.explain.test_changes import run_of

pytestmark = pytest.mark.slow

PHONE = {"width": 360, "height": 700}
LABEL = "cell => getComputedStyle(cell, '::before').content"


@pytest.mark.parametrize("version", ["2eadeed", ""], ids=["a control's commit", "no agent"])
def test_a_failed_smoke_run_shows_whatever_its_version_is_called(page, scene, version):
    earlier, _ = scene.record(extra_refunds(1))
    scene.record(extra_refunds(1), version="v3")

    async def fail(store):
        control = AgentStatus(time.time(), Handshake("shadow", "2eadeed", "build", {}))
        await store.status.report("worker", 3600, {"control": control}, None)
        results = CaseResults(store.link)
        await results.put_smoke(SmokeResult("late", "", time.time(), False, ["is down"], version))
        await results.put_smoke(SmokeResult("stale", "", time.time(), True, [], "v0"))

    scene.with_store(fail)
    page.goto("/cases")
    expect(page.locator("#smoke tr")).to_have_count(1)
    expect(page.locator("#smoke tr")).to_contain_text("is down")
    page.goto(f"/cases?pair={earlier}")
    expect(page.locator("#smoke")).to_contain_text("None has run on these versions")


def test_a_phone_names_each_figure_of_the_cases(page, scene):
    pair, [id] = scene.record(extra_refunds(1))
    scene.with_store(lambda store: features.cases(store, "v2", pair, id))
    page.set_viewport_size(PHONE)
    page.goto("/cases")
    cells = page.locator("#recorded tbody tr").first.locator("td").all()
    labels = [cell.evaluate(LABEL).strip('" ') for cell in cells]
    assert labels == ["trials passed", "rate", "95% interval"]


@pytest.mark.parametrize("count", [3, 5])
def test_a_phone_shows_a_backtests_candidates_or_says_that_there_are_more(page, scene, count):
    scene.record(extra_refunds(30))
    found, facts = scene.with_store(assess), WindowFacts("archive", captures=30)
    tried = [CandidateResult(f"c{n}", "build", found.verdict, found.findings) for n in range(count)]
    result = BacktestResult("0123456789ab", time.time(), scene.settings.name, "", 1, facts, tried)
    scene.hub.post("/v1/backtests", content=result.to_json()).raise_for_status()
    page.set_viewport_size(PHONE)
    page.goto("/backtests/0123456789ab")
    fits = page.locator(".across").evaluate("box => box.scrollWidth <= box.clientWidth")
    assert fits == (count == 3)
    assert page.get_by_text(f"Scroll sideways for all {count} candidates").is_visible() != fits


def test_a_search_is_not_headed_as_all_comparisons(page, scene):
    scene.record(extra_refunds(2))
    for query, heading in (("", "All that are kept."), ("?tool=refund", "Those that match.")):
        page.goto(f"/comparisons{query}")
        expect(page.locator(".card > header")).to_contain_text(heading)


def test_a_changed_prompt_is_marked_under_the_candidates_heading(page, scene):
    runs = [run_of("Help."), run_of(f"Help. {MARKUP}"), run_of("Help.")]
    _, [id] = scene.record([runs])
    page.goto(f"/comparisons/{id}")
    ours, theirs = page.locator(".first-request .cell[data-side]").all()
    expect(ours.locator("mark")).to_have_count(0)
    expect(theirs.locator("mark")).to_have_text(MARKUP)
    head, cell = page.locator(".head.candidate").bounding_box(), theirs.bounding_box()
    assert (cell["x"], cell["width"]) == (head["x"], head["width"])


def test_a_finding_gives_the_command_that_explains_it_and_what_that_needs(page, scene):
    trio, key = (run(read()), run(write("pay $out")), run(read())), "extra_effect:pay~aaefa445"
    earlier, _ = scene.record([trio])
    page.goto(f"/findings?key={key}")
    expect(page.locator("#cause")).to_contain_text(f"shadowlane explain '{key}'")
    expect(page.locator("#cause")).to_contain_text("archive: {keep: 7d}")
    scene.record([trio], version="v3")
    page.goto(f"/findings?key={key}&pair={earlier}")
    expect(page.locator("h1")).to_contain_text("extra pay")
    expect(page.locator("#cause")).to_have_count(0)  # the command would explain v3


def test_the_canarys_buttons_stay_in_one_row(page, scene):
    scene.record(extra_refunds(1))
    scene.with_store(features.rollout_awaiting_approval)
    page.set_viewport_size({"width": 1000, "height": 700})
    page.goto("/canary")
    buttons = page.locator("#standing summary").all()
    assert len(buttons) == 3
    assert len({button.bounding_box()["y"] for button in buttons}) == 1
