"""Whether anyone else can get at what `data_dir` holds."""

import contextlib
import shlex
import subprocess
from pathlib import Path

from shadow_store.data_dir import is_private
from shadowlane._doctor._results import Results
from shadowlane.config import Config


def check_data_dir(config: Config, out: Results) -> None:
    folder, name = Path(config.data_dir), shlex.quote(config.data_dir)
    if not folder.is_dir():
        return
    if not is_private(folder):
        out.note("data_dir", f"other users can open it, and it holds users' data: chmod 700 {name}")
    with contextlib.suppress(OSError, subprocess.SubprocessError):  # no git, or no repository
        command = ["git", "-C", str(folder), "ls-files"]
        if subprocess.run(command, capture_output=True, check=True, timeout=5).stdout:
            out.problem(
                "data_dir",
                f"git tracks files in it: run `git rm -r --cached {name}`. If they were pushed, "
                "users' requests and the archive's key are in the history, so change the key",
            )
