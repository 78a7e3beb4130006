"""What `compare` is not given holds a pass, or is an error."""

import json

import pytest

from harness.processes import run_cli
from shadow_core import ConfigError
from shadowlane.compare._config import load_settings


@pytest.mark.parametrize("text", ["", "\ufeff \r\n", "# tools:\n", "---\n", "null\n"])
def test_an_empty_config_is_refused(tmp_path, text):
    (path := tmp_path / "tools.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match="is empty"):
        load_settings(path)


@pytest.mark.slow
def test_ids_that_the_candidate_lacks_hold_a_pass_until_accepted(tmp_path):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    lines = [json.dumps({"id": number, "messages": messages}) for number in range(300)]
    files = tmp_path / "primary.jsonl", tmp_path / "candidate.jsonl"
    for path, kept in zip(files, (lines, lines[9:]), strict=True):
        path.write_text("\n".join(kept))
    assert (
        "accept skipped:unpaired"
        in json.loads(run_cli("compare", *files, "--json").stdout)["reason"]
    )
    assert run_cli("compare", *files, "--accept", "skipped:unpaired").returncode == 0
