import re

from docs.generate import FOLDER, KEY_LINE, pages
from shadow_store.skips import SKIP_REASONS
from tests.released.surface import config_keys

MEANINGS = dict(KEY_LINE.findall((FOLDER / "reference/configuration.md").read_text()))


def test_the_generated_reference_is_current():
    stale = [path.name for path, text in pages().items() if path.read_text() != text]
    assert stale == [], "run `make docs`"


def test_exactly_the_config_keys_are_documented_by_their_whole_paths():
    documented = set(MEANINGS)
    for key, meaning in MEANINGS.items():
        if same := re.search(r"Keys as for `([\w.]+)`", meaning):
            inner = [each for each in MEANINGS if each.startswith(f"{same[1]}.")]
            documented |= {key + each.removeprefix(same[1]) for each in inner}
    assert documented == {key.removeprefix("config ") for key in config_keys()}


def test_every_config_key_has_a_meaning():
    assert [key for key, meaning in MEANINGS.items() if not meaning] == []


def test_exactly_the_skip_reasons_are_documented():
    page = (FOLDER / "reference/skips.md").read_text()
    assert sorted(re.findall(r"^- `(\w+)`", page, re.MULTILINE)) == sorted(SKIP_REASONS)
