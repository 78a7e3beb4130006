"""From each kind of result to a readable conversation, in at most two clicks or by keyboard."""

import json
import time
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from dryrun.testing import ScriptedModel
from harness.order_traffic import order_batch
from harness.processes import run_cli
from shadow_core.replay import Envelope, RunBatch
from shadow_core.traffic import Mirrored, Request, Response, conversation_digest
from shadow_store.archive import open_archive
from shadow_worker.agent_target import AgentTarget, client_session
from shadow_worker.door import Door
from shadow_worker.participants import Compared
from shadowlane.canary.records import Assignment
from shadowlane.cases._smoke import run_smoke
from shadowlane.drills.worker import DrillRunner
from shadowlane.judge._judging import judge_due
from shadowlane.judge.worker import JudgeSampler
from tests.shadowlane.cases.support import refund_case, shop_environment
from tests.shadowlane.console import features
from tests.shadowlane.console.scene import MARKUP, TOKEN, Scene, extra_refunds, read, run, write
from tests.shadowlane.console.tabs import open_link
from tests.shadowlane.judge.judges import fair

pytestmark = pytest.mark.slow

PHONE = {"width": 360, "height": 700}
SECRETS = {"SHADOWLANE_TOKEN": TOKEN, "SHADOWLANE_ARCHIVE_KEY": "a key for this test"}


@pytest.fixture(scope="module")
def running(module_processes):
    """A hub, a scripted judge, and a candidate that retries whatever fails."""
    folder = module_processes.folder
    refund_case(folder / "smoke/refund.yaml", amount=39)
    with ScriptedModel(default=fair) as model:
        scene = Scene(
            module_processes,
            control=False,
            data_dir=str(folder / "data"),
            archive={},
            smoke={"cases": str(folder / "smoke")},
            drills={"share": 1, "faults": ["refund:timeout@1"]},
            judge={
                "url": f"{model.url}/v1",
                "model": "scripted",
                "sample": 1,
                "primary_only": True,
            },
        )
        agent = scene.agent(
            "candidate", "tests.shadowlane.cases.shop:app", shop_environment(folder)
        )
        agent.wait_for_port(scene.ports["candidate"])
        yield scene


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)


def report(scene, *command):
    """Only the config names the hub."""
    command += "-c", scene.config_path, "--report"
    return run_cli(*command, env=SECRETS, cwd=scene.processes.folder)


def mirrored(id, message):
    request = Request("POST", "/chat", [], json.dumps({"message": message, "chat": "c-7"}).encode())
    return Mirrored(id, time.time(), request, Response(200), 0.1, conversation_digest("c-7"))


def follow(page, start, *links):
    """By mouse on a desk in the light, and then by keyboard on a phone in the dark."""
    assert len(links) <= 2
    desk = {"width": 1200, "height": 700}
    for size, scheme, by_keys in ((desk, "light", False), (PHONE, "dark", True)):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        page.goto(start)
        for selector in links:
            link = page.locator(selector).first
            with page.expect_navigation():
                link.press("Enter") if by_keys else link.click()
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        expect(page.locator(".chat .bubble").first).to_be_visible()
    return page.locator(".chat")


def test_a_live_comparisons_id_opens_its_conversation(page, scene):
    _, [id, _] = scene.record(extra_refunds(2), conversation="chat-1")
    expect(follow(page, f"/examples/{id}").locator(".exchange")).to_have_count(2)


def test_a_backtests_count_leads_to_whole_conversations(page, scene):
    open_archive(scene.settings, to_write=True).add(order_batch(range(6), turns=2))
    done = report(scene, "backtest", "--all", "--no-judge")
    start = "/backtests/" + done.stderr.rpartition("/backtests/")[2].strip()
    chat = follow(page, start, ".across tr:has-text('refund') a", "#examples tbody a")
    expect(chat.locator(".did.write.missing")).to_have_count(2)
    expect(chat).to_contain_text("Which order?")
    follow(page, "/backtests", "#backtests tbody a", ".findings a.example")


def test_a_drills_count_leads_to_the_run_with_the_fault(page, scene):
    pair, [id] = scene.record(extra_refunds(1))
    seen = mirrored(id, f"Refund A-1 {MARKUP}")

    async def drill(store):
        door, order = Door.of(store.config, store), read(order_id="A-1")
        order.result = {"total": 40}
        envelope = Envelope(id, seen.request, [order, *extra_refunds(1)[0][1].calls])
        async with client_session() as session:
            door.add("candidate", AgentTarget("candidate", store.config.candidate, session))
            await door.shake_hands()
            await DrillRunner(store).after_comparison(
                Compared(seen, envelope, None, None, None, pair, door)
            )

    scene.with_store(drill)
    chat = follow(page, "/cases", "#drills td.num a", "#examples tbody a")
    expect(chat.locator(".said")).to_contain_text(MARKUP)
    expect(chat.locator(".did.write .badge")).to_have_text(
        ["write", "fault: timeout", "raised", "write"]
    )
    expect(page.locator(".heading")).to_contain_text("conversation c-7")
    open_link(page, "Without the fault")
    assert id in page.url


def test_a_failed_case_and_its_fix_both_lead_to_their_trials(page, scene, tmp_path):
    scene.record(extra_refunds(1), version="v1.5")
    for amount, status in ((39, 1), (40, 0)):
        refund_case(tmp_path / "cases/late.yaml", amount=amount)
        assert report(scene, "cases", "run", tmp_path / "cases", "-n", "1").returncode == status
    page.goto("/cases")
    expect(page.locator(".report > header .badge")).to_have_text(["pass", "fail"])
    expect(follow(page, "/cases", ".report .failed a:text('late')")).to_contain_text("Refunded A-1")
    expect(page.locator("#notes")).to_contain_text("39 became 40")
    follow(page, "/cases", ".report a:text('1 example')", "#examples tbody a")
    expect(page.locator("#notes")).to_have_text("It passed.")


def test_a_rollout_leads_to_what_the_canary_did(page, scene):
    scene.with_store(features.rollout_awaiting_approval)
    id = Assignment("0123abcd", 0, "canary", conversation_digest("c-7")).new_run_id()
    served = run(write(source="live"), id=id, version="v2")
    scene.hub.post("/v1/runs", content=RunBatch([served]).to_json()).raise_for_status()
    chat = follow(page, "/canary", "a:text('its latest conversations')", "#examples tbody a")
    expect(chat.locator(".did.write")).to_contain_text("52")


def test_a_failed_smoke_run_leads_to_its_conversation(page, scene):
    scene.with_store(run_smoke)
    expect(follow(page, "/cases", "#smoke a:text('refund')")).to_contain_text("live")
    expect(page.locator("#notes")).to_contain_text("39 became 40")


def test_a_score_leads_to_what_was_scored_though_nothing_was_compared(page, scene):
    scene.record(extra_refunds(1))

    async def score(store):
        for id, answer in (("a", "It is **right**."), ("b", "It is wrong.")):
            # A conversation is scored only once, and not before it is idle.
            asked = replace(mirrored(id, f"Ask {id}"), conversation=None)
            await JudgeSampler(store).offer(asked, run(answer=answer, id=id))
        await judge_due(store, 60)

    scene.with_store(score)
    expect(follow(page, "/", "#judge a.example")).to_contain_text("It is wrong.")
    expect(page.locator("#notes")).to_contain_text("1 of 5")
    chat = follow(page, "/", "#judge td.num a", "#examples a:text('Ask a')")
    expect(chat.locator(".reply strong")).to_have_text("right")
