"""A limit that deletes files is not guessed at."""

import pytest

from shadow_core.errors import ConfigError
from shadowlane.config import load_config


def archive_with(tmp_path, line):
    path = tmp_path / "shadowlane.yaml"
    path.write_text(f"name: a\nprimary: {{url: 'http://127.0.0.1:9'}}\narchive:\n  {line}\n")
    return load_config(path).archive


@pytest.mark.parametrize("line", ["keep: 7", "keep: '30'", "keep: 1M", "max_bytes: 10"])
def test_a_limit_without_a_clear_unit_is_refused(tmp_path, line):
    with pytest.raises(ConfigError, match=f"line 4: archive.{line.partition(':')[0]}: "):
        archive_with(tmp_path, line)


def test_a_limit_with_one_is_taken(tmp_path):
    assert archive_with(tmp_path, "keep: 30m").keep == 1800
    assert archive_with(tmp_path, "max_bytes: 50000").max_bytes == 50_000
