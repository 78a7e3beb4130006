import re
import subprocess
import sys

from harness.processes import ROOT, clean_environment

REQUEST = """
from fastapi.testclient import TestClient
print(TestClient(app).post("/refund/A-1").text)
"""


def test_the_snippet_serves_the_request_that_the_readme_sends(tmp_path):
    [snippet] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "agent.py").write_text(snippet + REQUEST)
    command = [sys.executable, "agent.py"]
    output = subprocess.check_output(command, cwd=tmp_path, env=clean_environment(), text=True)
    assert output == '{"status":"refunded"}\n'
