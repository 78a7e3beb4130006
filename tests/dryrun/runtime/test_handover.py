import copy
import os

from dryrun.serve import _handover
from dryrun.serve._handover import Handover


def ends(monkeypatch):
    """The parent's, and the child's copy."""
    monkeypatch.setattr(os, "getppid", os.getpid)
    parent = Handover()
    return parent, copy.copy(parent)


def test_each_message_is_read_once_and_only_when_it_is_whole(monkeypatch):
    parent, child = ends(monkeypatch)
    assert child.write(b"a", b"", b"\0\n") and child.write(b"b")
    assert parent.read() == [[b"a", b"", b"\0\n"], [b"b"]]
    assert child.write(b"c") and child.write(b"cut off")
    os.ftruncate(child._descriptor, child._position - 1)
    assert parent.read(is_last=True) == [[b"c"]]
    assert parent.read() == []


def test_a_full_one_takes_nothing_more(monkeypatch):
    monkeypatch.setattr(_handover, "_MOST_BYTES", 100)
    parent, child = ends(monkeypatch)
    assert [child.write(b"x" * size) for size in (50, 50, 1)] == [True, False, False]
    assert parent.read(is_last=True) == [[b"x" * 50]]


def test_nothing_is_left_for_a_parent_that_has_gone(monkeypatch):
    parent, child = ends(monkeypatch)
    monkeypatch.setattr(os, "getppid", lambda: -1)
    assert not child.write(b"a")
    assert parent.read(is_last=True) == []
