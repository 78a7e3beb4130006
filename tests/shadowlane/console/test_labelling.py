"""Blind review in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.shadowlane.console.scene import MARKUP, read, run, write
from tests.shadowlane.console.tabs import open_link

pytestmark = pytest.mark.slow

OLD = "That order is 87 days old, so I cannot refund it.\n\nI can offer you a voucher instead."
NEW = "I have refunded $52 to your card. It should arrive in three to five working days."


def record(
    scene, count=14, answer=NEW, message="The tea in order A-1 was stale. Can I get my money back?"
):
    trio = [(read(),), (read(), write()), (read(),)]
    trios = [
        [run(*calls, answer=text) for calls, text in zip(trio, (OLD, answer, OLD), strict=True)]
        for _ in range(count)
    ]
    scene.record(trios, message=message)


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def test_the_keyboard_alone_labels_skips_notes_and_undoes(scene, page):
    record(scene)
    page.goto("/review/label")
    first = page.locator("[name=id]").input_value()
    press(page, "s")
    expect(page.locator("#progress")).to_contain_text("1 labelled")
    press(page, "u")
    expect(page.locator("#progress")).to_contain_text("0 labelled")
    assert page.locator("[name=id]").input_value() == first
    page.keyboard.press("n")
    page.keyboard.type("a bad refund")
    page.keyboard.press("Enter")
    while page.locator(".side").count():
        press(page, "a" if "voucher" in page.locator(".side").first.inner_text() else "b")
    expect(page.locator("#finished")).to_contain_text("No more labels are needed")
    open_link(page, "Label more")
    press(page, "k")
    page.goto("/review/labels")
    expect(page.locator("tbody")).to_contain_text("a bad refund")
    expect(page.locator("tbody")).to_contain_text("skipped")
    with page.expect_download() as case:
        page.get_by_role("link", name="Export as a case").first.click()
    assert case.value.suggested_filename.endswith(".yaml")


def test_on_a_phone_the_choices_stay_in_reach_and_text_stays_text(scene, page):
    record(scene, 2, MARKUP * 60, MARKUP)
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto("/review/label")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("#hit").count() == 0
    expect(page.get_by_role("button", name="The same")).to_be_in_viewport()
    page.get_by_role("button", name="The same").click()
    expect(page.locator("#progress")).to_contain_text("1 labelled")
