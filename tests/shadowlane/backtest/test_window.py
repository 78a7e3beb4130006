"""What a window holds in memory and on disk."""

import asyncio
import hashlib
import json
import random
import tempfile
import tracemalloc

import pytest

from harness.order_traffic import order_batch
from shadow_core.errors import ShadowlaneError
from shadow_store.archive import Scan, open_archive
from shadowlane.backtest import window as windows
from shadowlane.backtest._traces import trace_window
from shadowlane.backtest.window import Window
from shadowlane.config import Config

PRIMARY = {"url": "http://primary.invalid"}


@pytest.fixture
def archive(tmp_path):
    config = Config(name="a", primary=PRIMARY, archive={}, data_dir=str(tmp_path / "data"))
    archive = open_archive(config, to_write=True)
    for start in range(0, 300, 100):
        archive.add(order_batch(range(start, start + 100), turns=3))
    return archive


@pytest.fixture
def copies(monkeypatch):
    """The size that each temporary file reached."""
    sizes = []

    class Measured(tempfile.SpooledTemporaryFile):
        def __exit__(self, *error):
            sizes.append(self.seek(0, 2))
            super().__exit__(*error)

    monkeypatch.setattr(tempfile, "SpooledTemporaryFile", Measured)
    monkeypatch.setattr(windows, "IN_MEMORY_BYTES", 1)
    return sizes


def test_the_copy_is_never_larger_than_the_window_and_an_estimate_makes_none(archive, copies):
    window = Window.of(archive, seed=1)
    assert (window.facts.captures, copies) == (300, [])

    async def taken():
        return [each async for each in window]

    assert asyncio.run(taken()) == list(Window("", archive.read(), 1))
    assert len(copies) > 1
    assert max(copies) <= sum(file.size for file in archive.files())
    first = next(archive.read())
    assert (window.get(first.id), window.get("absent")) == (first, None)


def test_a_conversation_that_is_erased_meanwhile_leaves_the_window(archive):
    window = Window.of(archive)
    erased = archive.erase(next(archive.read()).conversation, Scan())
    assert list(window) == list(Window("", archive.read()))
    assert window.facts.captures == 300 - len(erased) < 300


def test_a_file_that_is_damaged_meanwhile_is_named(archive):
    window, name = Window.of(archive), archive.files()[0].name
    archive.place.put("captures", name, b"damaged")
    with pytest.raises(ShadowlaneError, match=name):
        list(window)


def test_a_long_conversation_takes_memory_in_step_with_its_file(tmp_path):
    chance, path = random.Random(0), tmp_path / "runs.jsonl"
    roles = ["user", "assistant"] * 150
    messages = [{"role": role, "content": chance.randbytes(1000).hex()} for role in roles]
    path.write_text(json.dumps({"id": 1, "model": "m", "messages": messages}))
    config = Config(name="a", kind="model", primary=PRIMARY)
    trace_window([path], config, 0)  # loads the prices
    tracemalloc.start()
    try:
        window, _ = trace_window([path], config, 0)
        for number, (filed, _) in enumerate(window):
            body = filed.capture().mirrored.request.body
            assert json.loads(body) == {"messages": messages[: 2 * number + 1], "model": "m"}
            assert filed.id.endswith(hashlib.sha256(body).hexdigest()[:8])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert number == 149
    assert peak < 15 * path.stat().st_size
