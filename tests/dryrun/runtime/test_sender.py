"""The sender by itself, with items that are neither runs nor captures."""

import threading
from collections import Counter

import pytest

from dryrun.runtime._process import process
from dryrun.serve._sender import Sender
from harness.processes import wait_for


class Words(Sender):
    name = noun = "words"
    batch_items, linger_seconds, timeout_seconds = 3, 0, 1

    def __init__(self):
        super().__init__()
        self.batches, self.skipped, self.open = [], Counter(), threading.Event()

    def _bounds(self):
        return 10, 4 * 2**20

    def _tend(self):
        self.open.wait()

    def _send(self, batch):
        if "bad" in batch:
            raise RuntimeError("on purpose")
        self.batches.append(batch)

    def skip(self, reason, count=1):
        self.skipped[reason] += count


@pytest.fixture
def words(lane):
    lane.become("live", max_flush_ms=60_000)
    words = Words()
    yield words
    words.stop()


def test_what_does_not_fit_is_counted_and_the_rest_leaves_in_order(words):
    words.put("too large", 5 * 2**20)
    for letter in "abcdefghijkl":
        words.put(letter, 1)
    words.open.set()
    words.flush()
    assert ["".join(batch) for batch in words.batches] == ["abc", "def", "ghi", "j"]
    assert words.skipped == {"queue_full": 3}


def test_a_large_item_goes_alone(words):
    for word, size in (("a", 1), ("large", 2**21), ("b", 1)):
        words.put(word, size)
    words.open.set()
    words.flush()
    assert words.batches == [["a"], ["large"], ["b"]]


def test_a_batch_that_fails_is_counted_and_frees_its_room(words):
    words.open.set()
    words.put("bad", 4 * 2**20)
    wait_for(lambda: process.counters["own_faults_words"], every=0.01)
    words.put("good", 4 * 2**20)
    words.flush()
    assert (words.batches, words.skipped) == ([["good"]], {"words_error": 1})
