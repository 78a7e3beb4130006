import pytest

from shadowlane.hub.sessions import SESSION_COOKIE, new_session
from tests.shadowlane.console.scene import (
    TOKEN,
    Scene,
)

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Not for the session: while Playwright runs, no async test can.
@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import expect, sync_playwright

    path = program("chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def running(module_processes):
    return Scene(module_processes, smoke={"cases": ["cases"]})


@pytest.fixture
def scene(running):
    running.clear()
    return running


@pytest.fixture(scope="module")
def tab(browser, running):
    """One for all the tests, since each costs a process."""
    page = browser.new_context(base_url=running.url("hub")).new_page()
    page.set_default_timeout(60_000)
    page.clock.install()
    page.troubles = troubles = []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Security Policy" in line.text and troubles.append(line.text))
    return page


@pytest.fixture
def stranger(tab):
    """A page that has not signed in. A script error, a dialog or a breach of the policy fails."""
    tab.context.clear_cookies()
    tab.set_viewport_size({"width": 1200, "height": 700})
    tab.troubles.clear()
    yield tab
    assert not tab.troubles


@pytest.fixture
def page(stranger, scene):
    cookie = {"name": SESSION_COOKIE, "value": new_session(TOKEN), "url": scene.url("hub")}
    stranger.context.add_cookies([cookie])
    return stranger
