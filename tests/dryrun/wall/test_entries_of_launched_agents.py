import subprocess
import sys

import pytest

from shadowlane.launcher.agents import Launch, _arguments

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the wall")


def test_a_relative_pattern_holds_in_the_agents_own_folder(tmp_path):
    script = "mkdir -p cache/3f; echo a > cache/3f/a1.json; echo b > cache/3f/orders.db; mkdir data"
    launch = Launch(script, {}, None, ["./cache/*/*.json"], True)
    # It ends its whole process group once its input closes, so it needs a session of its own.
    options = {"cwd": tmp_path, "stdin": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(_arguments(launch, 0), **options) as launched:
        launched.wait(60)
    made = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*"))
    assert made == ["cache", "cache/3f", "cache/3f/a1.json"]
