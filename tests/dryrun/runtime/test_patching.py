import asyncio
import copy
import gc
import importlib
import inspect
import sys
import weakref

import pytest

from dryrun.runtime._patching import Patcher


def tagged(tag):
    return lambda original, /, *args, **kwargs: f"{tag}({original(*args, **kwargs)})"


@pytest.fixture
def client():
    class Client:
        def send(self, text):
            return text

        @classmethod
        def named(cls):
            return cls.__name__

        @staticmethod
        def version():
            return "1"

        async def fetch(self):
            return "fetched"

    return Client


@pytest.fixture
def library(tmp_path, monkeypatch, request):
    name = f"library_{request.node.name}"
    (tmp_path / f"{name}.py").write_text("def send(): return 'sent'")
    monkeypatch.syspath_prepend(tmp_path)
    yield name
    sys.modules.pop(name, None)


def test_each_kind_of_method_is_patched_and_put_back(client):
    before, patcher = dict(vars(client)), Patcher()
    for name in ("send", "named", "version"):
        patcher.patch(client, name, tagged("a"))
    assert (client().send("x"), client.named(), client().version()) == ("a(x)", "a(Client)", "a(1)")
    assert list(inspect.signature(client.send).parameters) == ["self", "text"]
    assert copy.deepcopy(client.send) is client.send
    gc.collect()
    patcher.undo()
    assert dict(vars(client)) == before


def test_a_coroutine_meets_its_patch_when_it_is_awaited(client):
    seen = []
    Patcher().patch(client, "fetch", lambda original, self: seen.append(1) or original(self))
    pending = client().fetch()
    assert seen == []
    assert (asyncio.run(pending), seen) == ("fetched", [1])


def test_patches_stack_and_are_undone_in_any_order(client):
    first, second = Patcher(), Patcher(once=True)
    for patcher, tag in ((first, "a"), (first, "b"), (second, "c"), (second, "d")):
        patcher.patch(client, "send", tagged(tag))
    assert client().send("x") == "c(b(a(x)))"
    first.undo()
    assert client().send("x") == "c(x)"
    second.undo()
    assert client().send("x") == "x"


def test_a_changed_library_is_named(client):
    with pytest.raises(LookupError, match=r"no Client\.post"):
        Patcher().patch(client, "post", tagged("a"))
    with pytest.raises(LookupError, match="takes no `body`"):
        Patcher().patch(client, "send", tagged("a"), "body")


def test_later_subclasses_are_patched_but_not_kept_alive(client):
    patcher = Patcher(once=True)
    patcher.each_subclass(client, lambda cls: patcher.patch(cls, "send", tagged("a")))
    later = type("Later", (client,), {"send": lambda self, text: "own"})
    assert later().send("x") == "a(own)"
    later = weakref.ref(later)
    gc.collect()
    assert later() is None
    patcher.undo()
    assert type("Last", (client,), {"send": lambda self: "own"})().send() == "own"


def test_a_refused_import_fails_each_time_and_loses_no_other_patch(library):
    refusals, patcher = [ImportError("refused")] * 3, Patcher()

    def refuse(module):
        if refusals:
            raise refusals.pop()

    patcher.when_imported(library, refuse)
    patcher.when_imported(library, lambda module: patcher.patch(module, "send", tagged("a")))
    for _ in range(3):
        with pytest.raises(ImportError, match="refused"):
            importlib.import_module(library)
    assert importlib.import_module(library).send() == "a(sent)"


def test_undo_ends_the_wait_for_imports_and_audit_events(library):
    seen, patcher = [], Patcher()
    patcher.when_imported(library, seen.append)
    patcher.on_audit_events({"library.send": seen.append})
    sys.audit("library.send", "before")
    patcher.undo()
    sys.audit("library.send", "after")
    importlib.import_module(library)
    assert seen == ["before"]
