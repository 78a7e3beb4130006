"""What the console says of a verdict, and that it is said of the right versions."""

import time

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from diffing import Verdict
from shadow_core.cases.summary import CasesSummary, Group
from shadow_core.run import Call
from shadowlane.backtest.results import BacktestResult, CandidateResult, WindowFacts
from shadowlane.cli import build_app
from shadowlane.verdict.live import assess
from tests.shadowlane.console.scene import MARKUP, TOKEN, Scene, extra_refunds, read, run, write

pytestmark = pytest.mark.slow

TOOL = "refund_the_whole_order_to_the_original_card"


@pytest.fixture(scope="module")
def running(module_processes):
    limits = dict.fromkeys(("missing_effects", "changed_effects", "extra_effects", "errors"), 0.6)
    limits |= {"answers": 0.6, "runaways": 0.6, "critical": 0.3, "tokens": 2.5, "turns": 2.5}
    limits |= {"cost": 2.5, "latency": 2.5}
    return Scene(
        module_processes,
        tools={"refund": {"kind": "write", "critical": True}, TOOL: {"critical": True}},
        gate={"min_compared": 1, "min_duration": 0, "limits": limits},
    )


@pytest.fixture
def command(scene, monkeypatch):
    monkeypatch.setenv("SHADOWLANE_TOKEN", TOKEN)

    def check(*options):
        return CliRunner().invoke(build_app(), ["check", "--hub", scene.url("hub"), *options])

    return lambda *options: check(*options).output


def refunds(count):
    return [[run(write(), write(TOOL)) for _ in range(3)] for _ in range(count)]


def test_a_verdict_that_waits_for_traffic_says_so_and_names_no_fault(page, scene, command):
    scene.record(refunds(3))
    first, second, *_ = command().splitlines()
    assert first.startswith("WAIT: Keep the traffic coming: a verdict takes about")
    assert "too early to be sure that the candidate makes the calls of refund" in second
    page.goto("/")
    expect(page.locator("#verdict h1")).to_contain_text("Keep the traffic coming")
    scene.hub.post("/v1/pause", json={})
    assert command().startswith("WAIT: Resume shadowing")
    assert command("--candidate", "v9").startswith("WAIT: Deploy v9 as the candidate")


def test_a_findings_page_names_the_check_that_fails(page, scene, command):
    scene.record(
        extra_refunds(80, every=1)[:48] + [[run(read()) for _ in "abc"] for _ in range(32)]
    )
    checks = {check["name"]: check["verdict"] for check in scene.verdict()["checks"]}
    assert (checks["extra_effects"], checks["extra_effects:refund"]) == ("wait", "fail")
    assert "`shadowlane accept extra_effect:refund` if this is meant" in command().splitlines()[1]
    page.goto("/findings")
    expect(page.locator("#verdict h1")).to_contain_text("Do not ship v2")
    row = page.locator("tr", has_text="extra refund").first
    expect(row.locator("[data-label=feeds]")).to_have_text("extra_effects:refund")
    row.get_by_role("link").click()
    expect(page.locator("#feeds")).to_contain_text("feeds extra_effects:refund fail")


def test_a_pair_that_shipped_is_headed_shipped_and_leaves_no_empty_pair(page, scene):
    pair, _ = scene.record(refunds(40))
    assert scene.verdict()["verdict"] == "pass", scene.verdict()["waiting_for"]
    scene.record([], version="v2", primary="v2")
    page.goto("/pairs")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text("passed")
    page.goto("/")
    expect(page.locator("#verdict h1")).to_contain_text("Deploy the next candidate")
    page.get_by_role("link", name="on which it shipped").click()
    expect(page.locator("#verdict > strong")).to_have_text("shipped")
    expect(page.locator("#verdict h1")).to_contain_text("v2 is now the primary")
    assert scene.get("/v1/verdict", pair=pair)["verdict"] == "wait"  # no script may ship on it


def test_a_pair_that_was_replaced_too_soon_is_not_headed_passed(page, scene):
    pair, _ = scene.record(refunds(2))
    scene.record(refunds(1), version="v3")
    page.goto(f"/?pair={pair}")
    expect(page.locator("#verdict > strong")).to_have_text("ended")


def test_cases_that_passed_on_one_version_are_not_taken_for_anothers(page, scene):
    earlier, _ = scene.record(refunds(1))
    scene.record(refunds(1), version="v3")
    group = Group("all", 2, 10, 10, 1.0, 0.7, 1.0)
    summary = CasesSummary("v2", time.time(), group, [], passed=True)
    scene.hub.post("/v1/cases/results", json=summary.to_dict()).raise_for_status()
    page.goto("/cases")
    expect(page.locator("#recorded")).to_contain_text("None for v3.")
    expect(page.locator("#recorded .report h2")).to_have_text("Cases on v2")
    expect(page.locator("#recorded")).not_to_contain_text("this pair's candidate")
    page.goto(f"/cases?pair={earlier}")
    expect(page.locator("#recorded .badge")).to_have_text("pass")
    expect(page.locator("#recorded")).to_contain_text("this pair's candidate")


def test_tainted_is_explained_wherever_it_stands_and_a_guardrail_is_named(page, scene, command):
    tripped = Call("off_topic", {}, "read", handoff=True, guardrail=True)
    _, [id] = scene.record([(run(), run(tripped, tainted=True), run())], conversation="c")
    assert "Tainted: after a write" in command()
    for path in ("/", "/comparisons", f"/comparisons/{id}", "/conversations/c"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("may not be the candidate's doing")
        if path.count("/") == 2:
            expect(page.locator("main")).to_contain_text("stopped by the guardrail off_topic")


def test_a_checks_name_is_not_broken_inside_a_word(page, scene):
    scene.record(refunds(2))
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto("/")
    broken = """cells => cells.flatMap(cell => {
      const walker = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), found = [];
      while (walker.nextNode()) {
        const range = document.createRange();
        range.selectNodeContents(walker.currentNode);
        if (range.getClientRects().length > 1) found.push(walker.currentNode.data);
      }
      return found;
    })"""
    expect(page.locator("#checks")).to_contain_text(f"missing_effects:{TOOL}")
    assert page.locator("#checks tbody th").evaluate_all(broken) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280


def test_a_reports_column_headings_stay_in_view(stranger, scene, command, tmp_path):
    reads = [read(order=number) for number in range(40)]
    scene.record([(run(*reads), run(*reads, write()), run(*reads))], conversation="c")
    command("--html", str(tmp_path / "report.html"))
    stranger.goto((tmp_path / "report.html").as_uri())
    for link, heads in (("a.example", ".row:has(.head)"), (".view:target a.button", ".heads")):
        stranger.locator(link).first.click()
        stranger.evaluate("scrollTo(0, 600)")
        assert stranger.evaluate("scrollY") == 600
        expect(stranger.locator(f".view:target {heads}")).to_be_in_viewport()


def test_a_backtest_sets_its_candidates_side_by_side(page, scene):
    candidates = []
    for name, trios in (("hasty", extra_refunds(30, every=1)), (MARKUP, refunds(2))):
        scene.record(trios, version=name)
        found = scene.with_store(assess)
        candidates.append(CandidateResult(name, "build", found.verdict, found.findings))
    candidates.append(CandidateResult("down", "", Verdict("wait", "it did not start")))
    facts, name = WindowFacts("archive", captures=30), scene.settings.name
    result = BacktestResult("0123456789ab", time.time(), name, "", 1, facts, candidates, "v1")
    scene.hub.post("/v1/backtests", content=result.to_json()).raise_for_status()
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/backtests")
    page.locator("#backtests tbody a").click()
    expect(page.locator(".across thead th")).to_contain_text(["hasty", MARKUP, "down"])
    row = page.locator(".across tr", has=page.locator("th", has_text="extra refund"))
    expect(row.locator("td")).to_have_text(["30 of 30 (control 0)", "–", "–"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
