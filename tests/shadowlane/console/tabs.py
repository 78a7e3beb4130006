"""What a person does in a browser tab."""

from harness.processes import wait_for
from tests.shadowlane.console.scene import (
    TOKEN,
)


def act(place, label, **fields):
    place.locator("summary", has_text=f"{label}…").first.click()
    for name, value in fields.items():
        place.locator(f".action[open] [name={name}]").fill(value)
    place.get_by_role("button", name=label, exact=True).click()


def open_link(page, name):
    """A click returns once the next page begins to load, before its rows and its script."""
    with page.expect_navigation():
        page.get_by_role("link", name=name).click()


def sign_in(page, token=TOKEN):
    page.locator("[name=token]").fill(token)
    page.get_by_role("button", name="Sign in").click()


def download(page, label):
    with page.expect_download() as started:
        page.locator("a, button").get_by_text(label, exact=True).click()
    return started.value.path()


def refresh_until(page, selector):
    def refreshed():
        page.clock.run_for(2500)
        return page.locator(selector).first.is_visible()

    wait_for(refreshed, every=0.2, what=selector)
