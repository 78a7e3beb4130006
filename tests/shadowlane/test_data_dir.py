"""Whichever command writes there first, `data_dir` is private and git ignores it."""

import os
import stat
import subprocess

import pytest

from shadow_core.errors import ConfigError
from shadow_store.archive import open_archive
from shadow_store.embedded import server_command
from shadowlane._doctor._data_dir import check_data_dir
from shadowlane._doctor._results import Results
from shadowlane.backtest.kept import KeptReplays
from shadowlane.config import Config

WRITERS = {
    "valkey": server_command,
    "archive": lambda config: open_archive(config, to_write=True).place.put("captures", "a", b"x"),
    "backtest": lambda config: KeptReplays(config).close(),
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield tmp_path
    os.umask(before)


def config_with(**settings):
    primary = {"url": "http://127.0.0.1:1"}
    return Config(name="shop", primary=primary, archive={"keep": "7d"}, **settings)


@pytest.mark.parametrize("key", ["", "given-in-the-environment-0123456789"])
@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("writer", WRITERS)
def test_each_writer_leaves_it_private_and_ignored(project, monkeypatch, writer, exists, key):
    monkeypatch.setenv("SHADOWLANE_ARCHIVE_KEY", key)
    folder = project / ".shadowlane"
    if exists:
        folder.mkdir(0o755)
        (folder / ".gitignore").write_text("*.log")
    WRITERS[writer](config_with())
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert (folder / ".gitignore").read_text().split() == ["*.log"] * exists + ["*"]


def test_a_repository_is_refused_and_left_as_it_is(project):
    (project / ".git").mkdir()
    with pytest.raises(ConfigError, match="a folder of its own"):
        server_command(config_with(data_dir="."))
    assert not (project / ".gitignore").exists()


def test_git_adds_nothing_and_doctor_names_what_it_took_before(project, program):
    def git(*arguments):
        return subprocess.check_output([program("git"), *arguments], text=True)

    git("init", "-q")
    (project / ".shadowlane").mkdir()
    (project / ".shadowlane/old").touch()
    git("add", "-A")
    for write in WRITERS.values():
        write(config_with())
    assert git("add", "-An") == ""
    check_data_dir(config_with(), results := Results())
    ((level, _, text),) = results.lines
    assert level == "problem"
    assert "git rm -r --cached .shadowlane" in text
