import subprocess
import sys
from pathlib import Path

import pytest

from harness.processes import free_port

pytestmark = pytest.mark.slow


def test_no_generated_request_gets_a_5xx_from_the_hub(make_rig, tmp_path):
    rig = make_rig(token="sesame", canary={"url": f"http://127.0.0.1:{free_port()}"})
    with rig.load():
        pass
    rig.settle(len(rig.served))
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        rig.url("hub") + "/openapi.json",
    ]
    command += ["--header", "Authorization: Bearer sesame", "--checks", "not_a_server_error"]
    command += ["--max-examples", "25", "--seed", "1", "--phases", "coverage,fuzzing"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout[-6000:]
    assert " passed" in result.stdout
