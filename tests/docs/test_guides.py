"""Runs the guides' examples on transcripts, and looks for each line that they show."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import ROOT, clean_environment


@pytest.mark.parametrize("guide", ["compare", "review", "answers", "changing-tools"])
def test_a_guide_shows_what_its_commands_print(guide, tmp_path):
    page = (ROOT / f"docs/guides/{guide}.md").read_text().replace("/path/to/checkout", str(ROOT))
    blocks = re.findall(r"^```(console|yaml)\n(.*?)^```", page.replace("\\\n", ""), re.S | re.M)
    assert blocks
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for kind, block in blocks:
        if kind == "yaml":
            (tmp_path / "tools.yaml").write_text(block)
            continue
        lines = block.splitlines()
        printed = subprocess.run(
            ["sh", "-c", "\n".join(line[2:] for line in lines if line.startswith("$ "))],
            cwd=tmp_path,
            env=clean_environment() | {"PATH": path},
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        ).stdout
        shown = [line for line in lines if not line.startswith("$ ") and line.strip() != "..."]
        assert [line for line in shown if _spaced(line) not in _spaced(printed)] == [], printed


def _spaced(text):
    return " ".join(text.split())
