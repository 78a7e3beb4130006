import os
import subprocess
import sys

import pytest

from dryrun.codec._exceptions import rebuild
from dryrun.codec._objects import Instance
from dryrun.codec._values import Encoder, revive
from dryrun.integrations import _libraries
from dryrun.integrations.frameworks._graph_values import _Item, _Send
from dryrun.replay._faults import InjectedStatus
from dryrun.runtime._errors import NotOnTape, SideEffectBlocked
from dryrun.serve._stand_ins import Foreign
from shadow_core.run import Raised

ALL = _libraries.GUARDS + _libraries.MODEL_CLIENTS + _libraries.FRAMEWORKS + _libraries.LOGINS


def test_every_hook_in_the_table_names_a_function():
    hooks = {(each.name, module): each.hook(module) for each in ALL for module in each.hooks}
    assert [place for place, hook in hooks.items() if not callable(hook)] == []


@pytest.mark.parametrize(
    ("library", "call"),
    [
        ("pika", "instrument"),
        ("urllib3.connectionpool", "instrument"),
        ("flask_wtf.csrf", "replay_logins"),
    ],
)
@pytest.mark.parametrize("mode", ["live", "shadow"])
def test_a_library_that_has_changed_is_refused_if_it_could_write(tmp_path, library, call, mode):
    folder = tmp_path.joinpath(*library.split("."))
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    (folder / "__init__.py").touch()
    done = subprocess.run(
        [sys.executable, "-B", "-c", f"import dryrun; dryrun.{call}(); import {library}; print(1)"],
        env=os.environ | {"SHADOWLANE_MODE": mode},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert f"this version of {library}" in done.stderr
    could_write = mode == "shadow" and library != "urllib3.connectionpool"
    assert (done.returncode, done.stdout) == ((1, "") if could_write else (0, "1\n"))


@pytest.mark.parametrize("cls", [SideEffectBlocked, NotOnTape, InjectedStatus])
def test_a_stored_tape_may_name_an_exception_by_its_earlier_module(cls):
    error = rebuild(Raised(f"dryrun._errors:{cls.__name__}", "no", {}))
    assert (type(error), str(error)) == (cls, "no")


@pytest.mark.parametrize(
    ("stored_name", "value"),
    [
        ("dryrun._objects:Instance", Instance("shop:User", {"name": "alice"})),
        ("dryrun._stand_ins:Foreign", Foreign("pika:Channel", {"number": 1})),
        ("dryrun._frameworks._graph_values:_Send", _Send("refund", 7)),
        ("dryrun._frameworks._graph_values:_Item", _Item(False, {"key": "a"})),
    ],
)
def test_our_own_classes_keep_the_names_that_released_tapes_have(stored_name, value):
    encoder = Encoder(1000)
    data = encoder.encode(value)
    assert encoder.types == {"": stored_name}
    assert revive(data, {"": stored_name}, {}) == value
