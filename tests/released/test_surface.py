import re

from harness.processes import ROOT
from shadow_store.skips import SKIP_REASONS
from tests.released.surface import PINNED, config_keys, surface

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")]
DOCS = "\n".join(page.read_text() for page in PAGES)


def test_nothing_that_was_released_is_gone():
    assert set(PINNED.read_text().splitlines()) - surface() == set()


def test_nothing_becomes_public_unnoticed():
    added = surface() - set(PINNED.read_text().splitlines())
    assert added == set(), "if these are meant to last, run `python -m tests.released.surface`"


def test_every_config_key_and_skip_reason_is_documented():
    names = {re.split(r"[ .]", key)[-1] for key in config_keys()} | set(SKIP_REASONS)
    assert {name for name in names if not re.search(rf"[`.]{name}`|\b{name}:", DOCS)} == set()


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
