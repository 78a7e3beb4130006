"""An action that is sent from an older page never lands on what someone did later."""

import dataclasses
import time

import pytest
from playwright.sync_api import expect

from shadowlane.canary.store import Canary
from tests.shadowlane.console import features
from tests.shadowlane.console.scene import extra_refunds, read, run, write
from tests.shadowlane.console.tabs import act

pytestmark = pytest.mark.slow


def leave_open(page, path):
    """Show a page that then never refreshes."""
    page.route("**/*", lambda route: route.abort() if is_refresh(route) else route.continue_())
    page.goto(path)


def is_refresh(route):
    return route.request.resource_type == "fetch"


@pytest.fixture(autouse=True)
def refreshing_again(page):
    yield
    page.unroute("**/*")


def post(scene, path, **body):
    return scene.hub.post(path, json=body).raise_for_status().json()


def expect_refusal(page, what):
    expect(page.locator("#problem")).to_contain_text(f"{what} since that page was shown")


def test_undo_leaves_a_later_accept(page, scene):
    scene.record(extra_refunds(4))
    key = scene.get("/v1/findings")["findings"][0]["key"]
    post(scene, "/v1/findings/accept", key=key, by="ann")
    leave_open(page, f"/findings?key={key}")
    post(scene, "/v1/findings/undo", key=key)
    post(scene, "/v1/findings/accept", key=key, by="bob")
    act(page, "Undo")
    expect_refusal(page, "accepted this finding anew")
    accepts = {each["key"]: each["accepted"] for each in scene.get("/v1/findings")["findings"]}
    assert accepts[key]["by"] == "bob"


def test_accept_covers_only_what_the_page_showed(page, scene):
    scene.record(extra_refunds(10, every=10))
    key = scene.get("/v1/findings")["findings"][0]["key"]
    leave_open(page, f"/findings?key={key}")
    scene.record([(run(read()), run(write()), run(read())) for _ in range(10)])
    act(page, "Accept")
    expect(page.locator("summary", has_text="Undo")).to_be_visible()
    [accept] = scene.get("/v1/actions")["actions"]
    assert accept["covers"].split(",")[0] == "rate=0.1"


@pytest.mark.parametrize("label", ["Roll back", "Pause"])
def test_a_later_rollout_is_left_alone(page, scene, label):
    async def start_another(store):
        before = await Canary(store.link).rollout()
        later = dataclasses.replace(before, id="4567cdef", version="v3")
        await Canary(store.link).move(before, *later.after("start", time.time(), "bob", "", []))

    scene.with_store(features.rollout_awaiting_approval)
    leave_open(page, "/canary")
    scene.with_store(start_another)
    act(page, label)
    expect_refusal(page, "rollout, of v3, has begun")
    assert scene.get("/v1/canary")["rollout"]["status"] == "running"


def test_the_same_rollout_is_rolled_back_whatever_it_has_done_meanwhile(page, scene):
    scene.with_store(features.rollout_awaiting_approval)
    leave_open(page, "/canary")
    post(scene, "/v1/canary/pause")
    act(page, "Roll back")
    expect(page.locator("#standing h1")).to_contain_text("rolled back")


@pytest.mark.parametrize(
    ("path", "api", "refusal"),
    [
        ("/canary", "/v1/canary", "rollout has moved on"),
        ("/operations", "/v1", "has paused shadowing"),
    ],
)
def test_resume_leaves_a_later_pause(page, scene, path, api, refusal):
    scene.with_store(features.rollout_awaiting_approval)
    post(scene, f"{api}/pause", by="ann")
    leave_open(page, path)
    post(scene, f"{api}/resume")
    post(scene, f"{api}/pause", by="bob")
    act(page, "Resume")
    expect_refusal(page, refusal)
    assert scene.get("/v1/actions")["actions"][0]["by"] == "bob"


def test_reset_leaves_a_later_candidates_evidence(page, scene):
    scene.record(extra_refunds(1))
    leave_open(page, "/operations")
    scene.record(extra_refunds(2), version="v3")
    act(page, "Reset evidence")
    expect_refusal(page, "a version has changed,")
    assert scene.verdict()["compared"] == 2
