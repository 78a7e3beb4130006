"""Runs the tutorial's commands in one shell, as they are written but for the ports."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import ROOT, free_port

PAGE = (ROOT / "docs/tutorial.md").read_text()
INSTALL, *BLOCKS = re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
GIT_USER = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Test"), ("EMAIL", "test@example.com"))
}


def run_in_one_shell(script, folder, log):
    ports = {port: str(free_port()) for port in ("8080", "8081", "8090", "9000", "9001", "9004")}
    script = re.sub(rf"\b({'|'.join(ports)})\b", lambda found: ports[found[0]], script)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with log.open("w") as out:
        shell = subprocess.Popen(
            ["bash", "-c", f"trap 'echo \"status $? from $BASH_COMMAND\"' ERR\n{script}"],
            cwd=folder,
            env=os.environ | GIT_USER | {"PATH": path},
            stdout=out,
            stderr=out,
            start_new_session=True,
        )
    try:
        shell.wait(timeout=560)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
        print(log.read_text())
    return log.read_text()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_tutorial_goes_from_a_fail_to_a_finished_rollout(tmp_path):
    assert INSTALL == "make install && . .venv/bin/activate\n"  # what the tests run in already
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / "examples/tutorial", checkout / "examples/tutorial")

    output = run_in_one_shell("".join(BLOCKS), checkout, tmp_path / "output")

    failed = re.findall(r"^status \d+ from .*", output, re.MULTILINE)
    assert failed == ["status 1 from shadowlane check --wait 2m"]
    assert re.search(r"FAIL.*extra_effect:refund.*PASS.*(?i:finished)", output, re.DOTALL)
    assert re.search(r"Caused by .*Look the order up", output)
    refunded = (tmp_path / "shop/refunds.log").read_text().split()
    assert refunded
    assert [order for order in refunded if int(order) % 50 > 30] == []
