import os
import subprocess
import sys

import pytest

from dryrun.codec._exceptions import rebuild
from dryrun.integrations import _libraries
from dryrun.replay._faults import InjectedStatus
from dryrun.runtime._errors import NotOnTape, SideEffectBlocked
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
