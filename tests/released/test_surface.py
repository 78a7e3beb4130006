import re

from harness.processes import ROOT
from tests.released.surface import PINNED, surface

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")]


def test_no_documented_name_goes_unnoticed():
    gone = set(PINNED.read_text().splitlines()) - surface()
    assert gone == set(), (
        "keep these working, or give the upgrade step in CHANGELOG.md "
        "and run `python -m tests.released.surface`"
    )


def test_nothing_becomes_public_unnoticed():
    added = surface() - set(PINNED.read_text().splitlines())
    assert added == set(), "if these are meant to last, run `python -m tests.released.surface`"


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
